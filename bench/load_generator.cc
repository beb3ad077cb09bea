// Sends recorded requests to a server, checks the replies, and prints what came of them as JSON.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <iostream>
#include <mutex>
#include <random>
#include <thread>

#include <CLI/CLI.hpp>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <nlohmann/json.hpp>

#include "bench/workload.h"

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
  double tolerance = 1e-4;
  Protocol protocol = Protocol::kInfer;
  bool unchecked = false;
};

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They cost time, and would hide a failure.
  auto channel = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(10));
  return channel;
}

grpc::StatusCode CodeOf(int http_status) {
  if (http_status == 200) return grpc::OK;
  if (http_status == 400) return grpc::INVALID_ARGUMENT;
  if (http_status == 429) return grpc::RESOURCE_EXHAUSTED;
  return grpc::UNKNOWN;
}

class Generator {
 public:
  explicit Generator(Options options)
      : options_(std::move(options)),
        workload_(options_.workload, options_.protocol, options_.tolerance),
        stub_(IsHttp(options_.protocol) ? nullptr : Connect(options_.address)),
        start_(After(Clock::now(), options_.warm_up)),
        end_(After(start_, options_.seconds)) {}

  nlohmann::json Run() && {
    const std::clock_t cpu_before = std::clock();
    if (IsHttp(options_.protocol)) {
      RunHttpCallers(options_.address, options_.callers, [this] { return NextHttpCall(); });
    } else if (options_.rate > 0) {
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
    const Seconds elapsed = Clock::now() - After(start_, -options_.warm_up);
    const Seconds measured = std::min(Clock::now(), end_) - start_;
    std::ranges::sort(latencies_);
    const auto quantile = [&](size_t percent) {
      return latencies_.empty() ? 0 : latencies_[latencies_.size() * percent / 100];
    };
    return {{"goodput", static_cast<double>(latencies_.size()) / measured.count()},
            // With the replies that came after the end, so that no batch is cut in two.
            {"replies", sent_},
            {"throughput", static_cast<double>(sent_) / elapsed.count()},
            {"client_cpu", static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC},
            {"p50", quantile(50)},
            {"p99", quantile(99)},
            {"outcomes", outcomes_}};
  }

 private:
  struct Call {
    grpc::ClientContext context;
    grpc::ByteBuffer reply;
  };

  static Clock::time_point After(Clock::time_point time, double seconds) {
    return time + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
  }

  // Null once all the requests are sent.
  const Exchange* Take() {
    const std::lock_guard lock(mutex_);
    if (sent_ == options_.requests) return nullptr;
    ++in_flight_;
    return &workload_[sent_++];
  }

  std::optional<HttpCall> NextHttpCall() {
    const auto sent = Clock::now();
    const Exchange* exchange = sent < end_ ? Take() : nullptr;
    if (exchange == nullptr) return std::nullopt;
    return HttpCall{exchange->http_request, [=, this](const HttpReply& reply) {
                      const auto now = Clock::now();
                      const double latency = Seconds(now - sent).count();
                      Count(Judge(CodeOf(reply.status), latency, *exchange, reply), now, latency);
                    }};
  }

  // Its latency and its deadline count from `due`, when it should have been sent.
  void Send(Clock::time_point due) {
    const Exchange* exchange = Take();
    if (exchange == nullptr) return;
    const auto call = std::make_shared<Call>();
    if (options_.deadline > 0) {
      call->context.set_deadline(std::chrono::system_clock::now() +
                                 (After(due, options_.deadline) - Clock::now()));
    }
    stub_.UnaryCall(&call->context, workload_.grpc_method(), {}, &exchange->grpc_request,
                    &call->reply, [=, this](const grpc::Status& status) {
                      const auto now = Clock::now();
                      if (options_.rate == 0 && now < end_) Send(now);
                      const double latency = Seconds(now - due).count();
                      Count(Judge(status.error_code(), latency, *exchange, call->reply), now,
                            latency);
                    });
  }

  std::string Judge(grpc::StatusCode code, double latency, const Exchange& exchange,
                    auto& reply) const {
    if (code == grpc::OK && !options_.unchecked && !workload_.IsRight(exchange, reply)) {
      return "wrong";
    }
    if (code == grpc::INVALID_ARGUMENT && exchange.expected.outputs().empty()) {
      return "rejected";
    }
    if (options_.deadline > 0 && latency > options_.deadline) return "late";
    if (code == grpc::OK) return "in_time";
    const bool refused = code == grpc::DEADLINE_EXCEEDED || code == grpc::RESOURCE_EXHAUSTED;
    return refused ? "refused" : "failed";
  }

  void Count(const std::string& outcome, Clock::time_point now, double latency) {
    const std::lock_guard lock(mutex_);
    if ((start_ <= now && now < end_) || outcome == "wrong" || outcome == "failed" ||
        (outcome == "refused" && options_.deadline == 0)) {
      ++outcomes_[outcome];
      if (outcome == "in_time") latencies_.push_back(latency);
    }
    if (--in_flight_ == 0) idle_.notify_one();
  }

  const Options options_;
  const Workload workload_;
  grpc::GenericStub stub_;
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
  app.add_option("workload", options.workload, "A file, as bench/workload.h describes")->required();
  auto* rate = app.add_option("--rate", options.rate, "Open loop: Poisson arrivals each second");
  app.add_option("--callers", options.callers, "Closed loop: each waits for its reply")
      ->excludes(rate);
  app.add_option("--warm-up", options.warm_up);
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--requests", options.requests, "Stop early, after this many")->excludes(rate);
  app.add_option("--deadline", options.deadline);
  app.add_option("--seed", options.seed);
  app.add_option("--tolerance", options.tolerance);
  using enum aotiserve::Protocol;
  const std::map<std::string, aotiserve::Protocol> protocols = {{"Infer", kInfer},
                                                                {"ModelInfer", kModelInfer},
                                                                {"http-binary", kHttpBinary},
                                                                {"http-json", kHttpJson},
                                                                {"embeddings", kEmbeddings}};
  app.add_option("--protocol", options.protocol)->transform(CLI::CheckedTransformer(protocols));
  app.add_flag("--unchecked", options.unchecked, "Take any reply for right");
  CLI11_PARSE(app, argc, argv);
  if (IsHttp(options.protocol) && (options.rate > 0 || options.deadline > 0)) {
    throw std::runtime_error("--rate and --deadline are for gRPC alone");
  }
  std::cout << aotiserve::Generator(options).Run() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
