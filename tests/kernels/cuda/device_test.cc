// How OpenDevice finds, checks and refuses a GPU.

#include "kernels/device/device.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_replace.h"
#include "gpu_interface.h"
#include "libs/base/file.h"
#include "libs/base/status.h"
#include "tests/kernels/cuda/modules.h"

namespace stoker::kernels {
namespace {

namespace fs = std::filesystem;
using enum DeviceChoice;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kAssigned = "GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f";

class DeviceTest : public testing::Test {
 protected:
  DeviceTest() {
    Set("XDG_CACHE_HOME", cache_.path());
    Set("STOKER_CUDA_MODULE", EmulatedModule());
    unsetenv("STOKER_EMULATED_GPU");
    unsetenv("STOKER_EMULATED_BUILD");
    unsetenv("CUDA_VISIBLE_DEVICES");
  }

  static void Set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

  // "CPU", "GPU", "GPU with bf16", or the error.
  static std::string Opened(DeviceChoice choice) {
    const absl::StatusOr<std::unique_ptr<Ops>> ops = OpenDevice(choice, 1);
    if (!ops.ok()) return MessageOf(ops.status());
    const DeviceInfo& info = (*ops)->info();
    return !info.is_gpu ? "CPU" : info.has_bf16 ? "GPU with bf16" : "GPU";
  }

  std::vector<Path> Records() const {
    std::error_code absent;
    return {fs::directory_iterator(cache_.path() / "stoker/gpu-self-check", absent), {}};
  }

  TemporaryFolder cache_;
};

TEST_F(DeviceTest, ChecksEachGpuOnce) {
  EXPECT_EQ(Opened(kCpu), "CPU");
  EXPECT_THAT(Records(), testing::IsEmpty());

  EXPECT_EQ(Opened(kAuto), "GPU with bf16");
  ASSERT_EQ(Records().size(), 1);
  const Path record = Records()[0];
  ASSERT_TRUE(ReplaceFile(record, "another check would overwrite this").ok());
  EXPECT_EQ(Opened(kCuda), "GPU with bf16");
  EXPECT_EQ(ReadFile(record).value(), "another check would overwrite this");

  Set("STOKER_EMULATED_GPU", "75");
  EXPECT_EQ(Opened(kCuda), "GPU");
  EXPECT_EQ(Records().size(), 2);

  // Another build's pass does not count.
  Set("STOKER_CUDA_MODULE", EmulatedModule("cuda_transposed_weight"));
  EXPECT_THAT(Opened(kCuda), HasSubstr("failed its self-check"));
}

TEST_F(DeviceTest, WorksWithoutACacheFolder) {
  ASSERT_TRUE(ReplaceFile(cache_.path() / "stoker", "a file in the folder's way").ok());
  EXPECT_EQ(Opened(kCuda), "GPU with bf16");
}

TEST_F(DeviceTest, RefusesKernelsThatDisagreeWithTheCpu) {
  for (const auto& [module, output] : {std::pair{"cuda_without_barrier", "Attention's y"},
                                       {"cuda_transposed_tile", "Attention's y"},
                                       {"cuda_leaking_records", "Attention's y"},
                                       {"cuda_unawaited_copies", "Attention's y"},
                                       {"cuda_transposed_weight", "Linear's y"}}) {
    Set("STOKER_CUDA_MODULE", EmulatedModule(module));
    EXPECT_THAT(Opened(kAuto), AllOf(HasSubstr("Emulated GPU failed its self-check"),
                                     HasSubstr(output), HasSubstr("hint: STOKER_DEVICE=cpu")));
  }
  EXPECT_THAT(Records(), testing::IsEmpty());
}

// Were the broken kernels for tensor cores used, the self-check would refuse the GPU.
TEST_F(DeviceTest, ABuildForOlderGpusKeepsOffTheTensorCores) {
  Set("STOKER_CUDA_MODULE", EmulatedModule("cuda_unawaited_copies"));
  Set("STOKER_EMULATED_BUILD", "75");
  EXPECT_EQ(Opened(kCuda), "GPU with bf16");
}

TEST_F(DeviceTest, TakesTheCpuOnlyWhereNoGpuIsAskedForOrAssigned) {
  for (const auto& [model, cause] :
       {std::pair{"none", "shows no GPU"}, {"no-driver", "no NVIDIA driver is installed"}}) {
    Set("STOKER_EMULATED_GPU", model);
    Set("CUDA_VISIBLE_DEVICES", "0");
    EXPECT_EQ(Opened(kAuto), "CPU");
    EXPECT_THAT(Opened(kCuda), HasSubstr(cause));
    Set("CUDA_VISIBLE_DEVICES", kAssigned);
    EXPECT_THAT(Opened(kAuto), HasSubstr(cause));
    EXPECT_EQ(Opened(kCpu), "CPU");
  }
}

TEST_F(DeviceTest, AnEmptyListOfDevicesHidesTheGpu) {
  Set("CUDA_VISIBLE_DEVICES", "");
  EXPECT_EQ(Opened(kAuto), "CPU");
  EXPECT_THAT(Opened(kCuda), HasSubstr("CUDA_VISIBLE_DEVICES is empty"));
}

// No module lies in ../lib/stoker beside this program, whether or not the host has a driver.
TEST_F(DeviceTest, WithoutTheModuleAnAssignedGpuIsAnError) {
  unsetenv("STOKER_CUDA_MODULE");
  EXPECT_EQ(Opened(kAuto), "CPU");
  Set("CUDA_VISIBLE_DEVICES", kAssigned);
  EXPECT_THAT(Opened(kAuto), HasSubstr("cannot use a GPU"));
}

TEST_F(DeviceTest, AGpuThatCannotBeUsedIsAnError) {
  Set("STOKER_EMULATED_GPU", "old-driver");
  EXPECT_THAT(Opened(kAuto), HasSubstr("hint: update the NVIDIA driver"));
  Set("STOKER_EMULATED_GPU", "other-driver");
  EXPECT_THAT(Opened(kAuto), HasSubstr("hint: libcuda is not the loaded driver's"));
  Set("STOKER_EMULATED_GPU", "no-fabric");
  EXPECT_THAT(Opened(kAuto), HasSubstr("nvidia-fabricmanager"));
  Set("STOKER_EMULATED_GPU", "70");
  EXPECT_THAT(Opened(kAuto), HasSubstr("compute capability 7.0, and Stoker needs 7.5"));
  Set("STOKER_CUDA_MODULE", cache_.path() / "absent.so");
  EXPECT_THAT(Opened(kAuto), AllOf(HasSubstr("cannot load"), HasSubstr("absent.so")));
}

TEST_F(DeviceTest, RefusesAModuleOfAnotherVersion) {
  // Every copy is changed, since AddressSanitizer keeps one of its own.
  const std::string other = std::string(STOKER_GPU_INTERFACE).replace(0, 1, "?");
  const std::string module =
      absl::StrReplaceAll(ReadFile(EmulatedModule()).value(), {{STOKER_GPU_INTERFACE, other}});
  ASSERT_TRUE(ReplaceFile(cache_.path() / "other.so", module).ok());
  Set("STOKER_CUDA_MODULE", cache_.path() / "other.so");
  EXPECT_THAT(Opened(kAuto), HasSubstr("does not hold the CUDA kernels of this version"));
}

}  // namespace
}  // namespace stoker::kernels
