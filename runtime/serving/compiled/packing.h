// Turns values into bytes and back. A struct is packed field by field without a list of them, so a
// new field cannot be forgotten. Only the very same program can unpack the bytes, and it checks
// nothing.
#pragma once

#include <boost/pfr/core.hpp>
#include <filesystem>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Packer {
 public:
  template <typename... Values>
  static std::string Pack(const Values&... values) {
    Packer packer;
    (packer.Put(values), ...);
    return std::move(packer.bytes_);
  }

 private:
  template <typename T>
  void Put(const T& value) {
    if constexpr (Scalar<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    } else if constexpr (std::ranges::range<T>) {
      Put(size_t{value.size()});
      for (const auto& element : value) Put(element);
    } else {
      boost::pfr::for_each_field(value, [this](const auto& field) { this->Put(field); });
    }
  }
  template <typename T>
  void Put(const std::optional<T>& value) {
    Put(value.has_value());
    if (value) Put(*value);
  }
  template <typename... Kinds>
  void Put(const std::variant<Kinds...>& value) {
    Put(value.index());
    std::visit([this](const auto& held) { this->Put(held); }, value);
  }
  template <typename A, typename B>
  void Put(const std::pair<A, B>& pair) {
    Put(pair.first);
    Put(pair.second);
  }
  void Put(const std::filesystem::path& path) { Put(path.native()); }
  void Put(absl::Duration duration) { Put(absl::ToInt64Nanoseconds(duration)); }
  void Put(const absl::Status& status) { Put(status.ToString()); }
  void Put(const Formula& formula) { Put(formula.terms()); }
  void Put(const TensorSpecs& specs) {
    Put(std::pair(specs.role(), std::vector(specs.begin(), specs.end())));
  }
  void Put(const Tensor& tensor) {
    Put(std::pair(std::pair(tensor.dtype, tensor.shape), tensor.chars()));
  }

  std::string bytes_;
};

class Unpacker {
 public:
  template <typename T>
  static T Unpack(std::string_view bytes) {
    return Unpacker(bytes).Take<T>();
  }

 private:
  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}

  template <typename T>
  T Take() {
    T value = T();
    Get(value);
    return value;
  }

  template <typename T>
  void Get(T& value) {
    if constexpr (Scalar<T>) {
      bytes_.remove_prefix(bytes_.copy(reinterpret_cast<char*>(&value), sizeof(value)));
    } else if constexpr (std::ranges::range<T>) {
      value.resize(Take<size_t>());
      for (auto& element : value) Get(element);
    } else {
      boost::pfr::for_each_field(value, [this](auto& field) { this->Get(field); });
    }
  }
  template <typename T>
  void Get(std::optional<T>& value) {
    if (Take<bool>()) value = Take<T>();
  }
  template <typename A, typename B>
  void Get(std::pair<A, B>& pair) {
    Get(pair.first);
    Get(pair.second);
  }
  void Get(Formula& formula) {
    const auto terms = Take<std::vector<std::pair<std::vector<int>, double>>>();
    formula = Formula(Formula::Terms(terms.begin(), terms.end()));
  }
  void Get(TensorSpecs& specs) {
    auto [role, all] = Take<std::pair<std::string, std::vector<TensorSpec>>>();
    specs = TensorSpecs(std::move(role), std::move(all));
  }
  void Get(Tensor& tensor) {
    const auto [kind, bytes] = Take<std::pair<std::pair<DType, Shape>, std::string>>();
    tensor = Tensor::CopyOf(kind.first, kind.second, std::as_bytes(std::span(bytes)));
  }

  std::string_view bytes_;
};

}  // namespace aotiserve
