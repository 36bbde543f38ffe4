// Gives TensorFlow a device of type GPU with the host's memory. It can hold tensors and run no
// arithmetic, and this machine's CUDA driver is left to say what is wrong with it.
#include <cstring>

#include "tensorflow/core/common_runtime/local_device.h"
#include "tensorflow/core/framework/device_factory.h"

namespace {

using namespace tensorflow;

class Copies : public DeviceContext {
  static void Copy(const Tensor* from, Tensor* to, StatusCallback done) {
    std::memcpy(to->data(), from->data(), from->TotalBytes());
    done(absl::OkStatus());
  }
  void CopyCPUTensorToDevice(const Tensor* from, Device*, Tensor* to, StatusCallback done,
                             bool) const override {
    Copy(from, to, done);
  }
  void CopyDeviceTensorToCPU(const Tensor* from, absl::string_view, Device*, Tensor* to,
                             StatusCallback done) override {
    Copy(from, to, done);
  }
};

class StandIn : public LocalDevice {
 public:
  StandIn(const SessionOptions& options, const std::string& name)
      : LocalDevice(options, BuildDeviceAttributes(name, DEVICE_GPU, Bytes(1 << 30), {})) {
    info_.default_context = new Copies;
    set_tensorflow_accelerator_device_info(&info_);
  }

  absl::Status Sync() override { return absl::OkStatus(); }
  Allocator* GetAllocator(AllocatorAttributes) override { return cpu_allocator(); }
  absl::Status TryGetDeviceContext(DeviceContext** context) override {
    (*context = info_.default_context)->Ref();
    return absl::OkStatus();
  }
  absl::Status MakeTensorFromProto(const TensorProto& proto, AllocatorAttributes,
                                   Tensor* tensor) override {
    return tensor->FromProto(proto) ? absl::OkStatus() : absl::InternalError("bad tensor");
  }

 private:
  AcceleratorDeviceInfo info_;
};

class Factory : public DeviceFactory {
  absl::Status ListPhysicalDevices(std::vector<std::string>* devices) override {
    devices->push_back("/physical_device:GPU:0");
    return absl::OkStatus();
  }
  absl::Status CreateDevices(const SessionOptions& options, const std::string& prefix,
                             std::vector<std::unique_ptr<Device>>* devices) override {
    devices->push_back(std::make_unique<StandIn>(options, prefix + "/device:GPU:0"));
    return absl::OkStatus();
  }
};

REGISTER_LOCAL_DEVICE_FACTORY("GPU", Factory, 1000);

}  // namespace
