#include "config/triton/repository.h"

#include <fstream>

#include "runtime/package/scratch_folder.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class TritonRepositoryTest : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& text = "") const {
    const std::filesystem::path file = folder_->path() / "m" / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  std::string Problem() const {
    return Outcome(ReadTritonRepository(folder_->path()).models.at(0).problem);
  }

 private:
  const std::unique_ptr<ScratchFolder> folder_ = *ScratchFolder::Create();
};

TEST_F(TritonRepositoryTest, AsksForAnExportUntilAPackageStandsBesideTheTorchScriptFile) {
  Write("1/model.pt");
  EXPECT_THAT(Problem(), HasSubstr("this is a TorchScript model"));
  Write("config.pbtxt", "backend: 'pytorch'");
  EXPECT_THAT(Problem(), HasSubstr("this is a TorchScript model"));
  Write("1/model.pt2");
  EXPECT_EQ(Problem(), "OK");
}

TEST_F(TritonRepositoryTest, WritesTheExportForTheConfigsInputsAndFile) {
  Write("1/traced.pt");
  Write("config.pbtxt", R"(
    platform: "pytorch_libtorch" default_model_filename: "traced.pt" max_batch_size: 8
    input { name: "ids__1" data_type: TYPE_INT64 dims: [-1] }
    input { name: "x__0" data_type: TYPE_FP32 dims: [2, 2] reshape { shape: [4] } })");
  EXPECT_THAT(Problem(),
              AllOf(HasSubstr("\nexample = (torch.ones([2, 4], dtype=torch.float32), "
                              "torch.ones([2, 64], dtype=torch.int64), )\n"
                              "dynamic = ({0: Dim.AUTO}, {0: Dim.AUTO, 1: Dim.AUTO}, )\n"),
                    HasSubstr("/m/1/traced.pt\""), HasSubstr("/m/1/model.pt2\")")));
}

TEST_F(TritonRepositoryTest, SpeaksOfNoManifestWhenAConfigIsTooLarge) {
  Write("config.pbtxt", std::string(2 << 20, ' '));
  EXPECT_THAT(Problem(), AllOf(HasSubstr("1 MiB at most"), Not(HasSubstr("manifest"))));
}

}  // namespace
}  // namespace aotiserve
