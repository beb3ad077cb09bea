// Lends an object to other threads without giving them its end.
#pragma once

#include <future>
#include <memory>
#include <utility>

namespace aotiserve {

// Borrowers copy the handle, or hold a weak pointer to it. Not thread-safe itself.
template <typename T>
class Loan {
 public:
  explicit Loan(T* object = nullptr) {
    std::promise<void> returned;
    returned_ = returned.get_future();
    handle_ = {object, [returned = std::move(returned)](T*) mutable { returned.set_value(); }};
  }

  const std::shared_ptr<T>& handle() const { return handle_; }

  // Returns once the last copy of the handle is gone.
  void Recall() {
    handle_.reset();
    returned_.wait();
  }

 private:
  std::shared_ptr<T> handle_;
  std::future<void> returned_;
};

}  // namespace aotiserve
