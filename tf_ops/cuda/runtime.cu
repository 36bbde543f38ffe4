// The calls into the CUDA runtime, launches aside.
#include "tf_ops/cuda/hardware.cuh"

namespace octet::cuda {
namespace {

cudaStream_t Stream(const Queue& queue) { return static_cast<cudaStream_t>(queue.stream); }

}  // namespace

Status ToStatus(cudaError_t error) {
  return error == cudaSuccess ? Status{} : Status{Status::kFailed, cudaGetErrorString(error)};
}

Status OctetCudaTraits(DeviceTraits* traits) {
  *traits = {};
  traits->runtime = CUDART_VERSION;
  OCTET_TRY(ToStatus(cudaDriverGetVersion(&traits->driver)));
  OCTET_TRY(ToStatus(cudaGetDevice(&traits->ordinal)));
  const auto read = [&](cudaDeviceAttr attribute, int* value) {
    return ToStatus(cudaDeviceGetAttribute(value, attribute, traits->ordinal));
  };
  int major = 0, minor = 0;
  OCTET_TRY(read(cudaDevAttrComputeCapabilityMajor, &major));
  OCTET_TRY(read(cudaDevAttrComputeCapabilityMinor, &minor));
  traits->capability = 10 * major + minor;
  OCTET_TRY(read(cudaDevAttrMaxSharedMemoryPerMultiprocessor, &traits->shared_bytes));
  return read(cudaDevAttrMultiProcessorCount, &traits->multiprocessors);
}

Status OctetCudaFill(const Queue& queue, uint8_t value, int64_t bytes, void* to) {
  return ToStatus(cudaMemsetAsync(to, value, bytes, Stream(queue)));
}

// From pageable memory, the runtime takes a copy before it returns.
Status OctetCudaUpload(const Queue& queue, const void* host, int64_t bytes, void* to) {
  return ToStatus(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, Stream(queue)));
}

Status OctetCudaDownload(const Queue& queue, const void* from, int64_t bytes, void* host) {
  OCTET_TRY(ToStatus(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, Stream(queue))));
  return ToStatus(cudaStreamSynchronize(Stream(queue)));
}

}  // namespace octet::cuda

// Called from Python through ctypes. The tests hold it to what the binary contains.
extern "C" __attribute__((visibility("default"))) const char* OctetCudaTargets() {
  return "sm_75,sm_80,sm_90,compute_80";
}
