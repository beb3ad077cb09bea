// Sends recorded requests to a server, checks the replies, and prints what came of them as JSON.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <iostream>
#include <mutex>
#include <random>
#include <thread>

#include <CLI/CLI.hpp>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <grpcpp/grpcpp.h>
#include <nlohmann/json.hpp>

#include "aotiserve/v1/inference.grpc.pb.h"

namespace aotiserve {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Options {
  std::string address;
  std::string workload;
  double rate = 0;
  int callers = 1;
  double warm_up = 1;
  double seconds = 10;
  double deadline = 0;
  size_t requests = SIZE_MAX;
  unsigned seed = 0;
};

struct Exchange {
  v1::InferRequest request;
  v1::InferResponse expected;
};

std::vector<Exchange> ReadWorkload(const std::string& path) {
  using google::protobuf::util::ParseDelimitedFromZeroCopyStream;
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  std::vector<Exchange> workload;
  while (ParseDelimitedFromZeroCopyStream(&workload.emplace_back().request, &stream, nullptr) &&
         ParseDelimitedFromZeroCopyStream(&workload.back().expected, &stream, nullptr)) {
  }
  workload.pop_back();
  if (workload.empty()) throw std::runtime_error(path + " holds no request with its reply");
  return workload;
}

bool Matches(const v1::Tensor& a, const v1::Tensor& b) {
  if (!std::ranges::equal(a.shape(), b.shape()) || a.data().size() != b.data().size()) return false;
  if (a.dtype() != "float32") return a.data() == b.data();
  for (size_t i = 0; i < a.data().size(); i += sizeof(float)) {
    float x = 0;
    float y = 0;
    std::memcpy(&x, &a.data()[i], sizeof(x));
    std::memcpy(&y, &b.data()[i], sizeof(y));
    if (!(std::abs(x - y) <= 1e-4 * (1 + std::abs(x)))) return false;
  }
  return true;
}

class Generator {
 public:
  explicit Generator(Options options)
      : options_(std::move(options)),
        workload_(ReadWorkload(options_.workload)),
        stub_(v1::Inference::NewStub(
            grpc::CreateChannel(options_.address, grpc::InsecureChannelCredentials()))),
        start_(After(Clock::now(), options_.warm_up)),
        end_(After(start_, options_.seconds)) {}

  nlohmann::json Run() && {
    if (options_.rate > 0) {
      // Arrivals keep to their schedule, however slow the server or this loop is.
      std::mt19937_64 random(options_.seed);
      std::exponential_distribution<double> gap(options_.rate);
      for (auto due = Clock::now(); due < end_; due = After(due, gap(random))) {
        std::this_thread::sleep_until(due);
        Send(due);
      }
    } else {
      for (int i = 0; i < options_.callers; ++i) Send(Clock::now());
    }
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return in_flight_ == 0; });
    const Seconds measured = std::min(Clock::now(), end_) - start_;
    std::ranges::sort(latencies_);
    const auto quantile = [&](size_t percent) {
      return latencies_.empty() ? 0 : latencies_[latencies_.size() * percent / 100];
    };
    return {{"goodput", static_cast<double>(latencies_.size()) / measured.count()},
            {"p50", quantile(50)},
            {"p99", quantile(99)},
            {"outcomes", outcomes_}};
  }

 private:
  struct Call {
    grpc::ClientContext context;
    v1::InferResponse response;
  };

  static Clock::time_point After(Clock::time_point time, double seconds) {
    return time + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
  }

  // Its latency and its deadline count from `due`, when it should have been sent.
  void Send(Clock::time_point due) {
    const Exchange* exchange = nullptr;
    {
      const std::lock_guard lock(mutex_);
      if (sent_ == options_.requests) return;
      ++in_flight_;
      exchange = &workload_[sent_++ % workload_.size()];
    }
    const auto call = std::make_shared<Call>();
    if (options_.deadline > 0) {
      call->context.set_deadline(std::chrono::system_clock::now() +
                                 (After(due, options_.deadline) - Clock::now()));
    }
    stub_->async()->Infer(
        &call->context, &exchange->request, &call->response, [=, this](const grpc::Status& status) {
          const auto now = Clock::now();
          if (options_.rate == 0 && now < end_) Send(now);
          const double latency = Seconds(now - due).count();
          Count(Judge(status, latency, exchange->expected, call->response), now, latency);
        });
  }

  std::string Judge(const grpc::Status& status, double latency, const v1::InferResponse& expected,
                    const v1::InferResponse& response) const {
    if (status.ok() && !std::ranges::equal(expected.outputs(), response.outputs(), Matches)) {
      return "wrong";
    }
    if (status.error_code() == grpc::INVALID_ARGUMENT && expected.outputs().empty()) {
      return "rejected";
    }
    if (options_.deadline > 0 && latency > options_.deadline) return "late";
    if (status.ok()) return "in_time";
    const bool refused = status.error_code() == grpc::DEADLINE_EXCEEDED ||
                         status.error_code() == grpc::RESOURCE_EXHAUSTED;
    return refused ? "refused" : "failed";
  }

  void Count(const std::string& outcome, Clock::time_point now, double latency) {
    const std::lock_guard lock(mutex_);
    if ((start_ <= now && now < end_) || outcome == "wrong" || outcome == "failed") {
      ++outcomes_[outcome];
      if (outcome == "in_time") latencies_.push_back(latency);
    }
    if (--in_flight_ == 0) idle_.notify_one();
  }

  const Options options_;
  const std::vector<Exchange> workload_;
  const std::unique_ptr<v1::Inference::Stub> stub_;
  const Clock::time_point start_;  // Replies count from here to the end.
  const Clock::time_point end_;

  std::mutex mutex_;
  std::condition_variable idle_;
  size_t sent_ = 0;
  int in_flight_ = 0;
  std::map<std::string, int> outcomes_;
  std::vector<double> latencies_;
};

}  // namespace
}  // namespace aotiserve

int main(int argc, char** argv) try {
  aotiserve::Options options;
  CLI::App app("Puts a server under load. All times are in seconds.");
  app.add_option("address", options.address)->required();
  app.add_option("workload", options.workload,
                 "Length-delimited InferRequests, each followed by its InferResponse, which is "
                 "empty for a bad request")
      ->required();
  auto* rate = app.add_option("--rate", options.rate, "Open loop: Poisson arrivals each second");
  app.add_option("--callers", options.callers, "Closed loop: each waits for its reply")
      ->excludes(rate);
  app.add_option("--warm-up", options.warm_up);
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--requests", options.requests, "Stop early, after this many")->excludes(rate);
  app.add_option("--deadline", options.deadline);
  app.add_option("--seed", options.seed);
  CLI11_PARSE(app, argc, argv);
  std::cout << aotiserve::Generator(options).Run() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
