// The floor for any model server: torch's own loader, on batches that are already on the device.
//
// in_process PACKAGE DEVICE reads lines of "SECONDS FILE", where the file is a torch.save of a list
// of batches, each a list of tensors. It runs whole passes over them for that long, and prints
// JSON.
#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <iostream>

#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace {

using Batch = std::vector<at::Tensor>;
using Clock = std::chrono::steady_clock;

std::vector<Batch> ReadBatches(const std::string& path, c10::Device device) {
  std::ifstream file(path, std::ios::binary);
  const c10::IValue saved = torch::jit::pickle_load(
      std::vector<char>(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()));
  std::vector<Batch> batches;
  for (const c10::IValue& tensors : saved.toListRef()) {
    Batch& batch = batches.emplace_back();
    for (const c10::IValue& tensor : tensors.toListRef()) {
      batch.push_back(tensor.toTensor().to(device));
    }
  }
  return batches;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void Measure(torch::inductor::AOTIModelPackageLoader& model, const std::vector<Batch>& batches,
             double seconds) {
  const Clock::time_point start = Clock::now();
  const std::clock_t cpu_start = std::clock();
  std::vector<double> times;
  double rows = 0;
  Batch outputs;
  while (SecondsSince(start) < seconds) {
    for (const Batch& batch : batches) {
      const Clock::time_point before = Clock::now();
      outputs = model.run(batch);
      if (batch[0].size(0) == 1) outputs.at(0).cpu();  // A lone caller waits for its result.
      times.push_back(SecondsSince(before));
      rows += static_cast<double>(batch[0].size(0));
    }
  }
  outputs.at(0).cpu();  // Waits for a GPU.
  const double took = SecondsSince(start);
  const double cpu = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  std::ranges::sort(times);
  std::cout << R"({"throughput": )" << rows / took << R"(, "cpu": )" << cpu / rows << R"(, "p50": )"
            << times[times.size() / 2] << "}\n"
            << std::flush;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: in_process PACKAGE DEVICE");
  const c10::InferenceMode no_autograd;
  torch::inductor::AOTIModelPackageLoader model(argv[1]);
  double seconds = 0;
  for (std::string file; std::getline(std::cin >> seconds >> std::ws, file);) {
    Measure(model, ReadBatches(file, c10::Device(argv[2])), seconds);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
