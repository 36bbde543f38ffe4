// What the files of readers share.
#ifndef TF_OPS_KERNELS_READER_TABLE_H_
#define TF_OPS_KERNELS_READER_TABLE_H_

#include <map>

#include "tf_ops/kernels/readers.h"

namespace octet {

using Inputs = absl::Span<const NodeInput>;
using ReaderTable = std::map<std::string, std::unique_ptr<Reader> (*)()>;  // by op

template <class T>
std::unique_ptr<Reader> Make() {
  return std::make_unique<T>();
}

// Also adds the check of its values to `work`.
absl::StatusOr<PerChannel> ReadPerChannel(Inputs inputs, const ValueCheck& which, int64_t channels,
                                          Work* work);

ReaderTable FloatReaders();
ReaderTable MoveReaders();

}  // namespace octet

#endif  // TF_OPS_KERNELS_READER_TABLE_H_
