#include "runtime/package/npz.h"

#include <map>

#include <absl/status/status_macros.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

#include "config/text.h"
#include "runtime/package/archive.h"

namespace aotiserve {
namespace {

// A magic word, a version and a length, then a Python dict on one line, then the elements.
absl::StatusOr<Tensor> ReadNpy(std::string_view file) {
  static const RE2 kHeader(
      R"((?s)\x93NUMPY(?:\x01.{3}|.{6})\{'descr': '[<|](\w+)', 'fortran_order': False, )"
      R"('shape': \(([\d, ]*)\), \} *\n)",
      RE2::Latin1);
  static const LazyRE2 kSize = {R"((\d+))"};
  static const std::map<std::string_view, DType> kCodes = {
      {"b1", DType::kBool},    {"u1", DType::kUInt8},   {"i1", DType::kInt8},
      {"i2", DType::kInt16},   {"i4", DType::kInt32},   {"i8", DType::kInt64},
      {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
      {"u2", DType::kUInt16},  {"u4", DType::kUInt32},  {"u8", DType::kUInt64},
  };
  std::string_view code;
  std::string_view sizes;
  if (!RE2::Consume(&file, kHeader, &code, &sizes) || !kCodes.contains(code)) {
    return absl::InvalidArgumentError(
        "it is not a row-major array of numbers; save np.ascontiguousarray(tensor.numpy())");
  }
  Shape shape;
  for (int64_t size = 0; RE2::FindAndConsume(&sizes, *kSize, &size);) shape.push_back(size);
  if (ByteCount(kCodes.at(code), shape) != file.size()) {
    return absl::DataLossError("its size does not match its shape; save it again");
  }
  return Tensor::CopyOf(kCodes.at(code), shape, std::as_bytes(std::span(file)));
}

}  // namespace

absl::StatusOr<std::vector<std::pair<std::string, Tensor>>> ReadNpz(
    const std::filesystem::path& file) {
  const absl::StatusOr<Archive> archive = Archive::Open(file);
  if (!archive.ok()) {
    return absl::InvalidArgumentError(
        "it is missing or is no .npz file; write it with numpy.savez");
  }
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (const Archive::Entry& entry : archive->files()) {
    const std::string_view name = absl::StripSuffix(entry.name, ".npy");
    ASSIGN_OR_RETURN(const std::string bytes, archive->Read(entry));
    ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(bytes), WithContext(Quote(name), _));
    arrays.emplace_back(name, std::move(tensor));
  }
  return arrays;
}

Tensor NarrowTo(DType dtype, const Tensor& array) {
  if (dtype != DType::kBFloat16 || array.dtype != DType::kFloat32) return array;
  return Tensor::Generate(dtype, array.shape, [&](size_t i) { return array.At(i); });
}

}  // namespace aotiserve
