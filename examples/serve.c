// Runs a quantized SavedModel through TensorFlow's C API, with no Python.
// See docs/how-to/deployment.md.
//
//   serve [-l libtf_octet.so] MODEL SIZE... <input >output
//
// The model's `serving_default` must have one numeric input and one numeric output. Both are raw
// elements in row-major order, and the SIZEs are the input's shape.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

enum { kMaxRank = 8, kMaxName = 4096 };

static _Noreturn void Fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  fputs("serve: ", stderr);
  vfprintf(stderr, format, values);
  fputs("\n", stderr);
  va_end(values);
  exit(1);
}

static void Check(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) Fail("%s", TF_Message(status));
}

// A library built for another minor release of TensorFlow could crash the process as it loads.
// setup.py writes the version beside the library, and Bazel does not.
static void CheckVersion(const char* library) {
  char path[kMaxName], built[32];
  const char* suffix = strrchr(library, '.');
  snprintf(path, sizeof path, "%.*s.tf_version", suffix ? (int)(suffix - library) : 0, library);
  FILE* file = fopen(path, "r");
  if (!file) return;
  int major, minor, running_major, running_minor;
  if (!fgets(built, sizeof built, file) || sscanf(built, "%d.%d", &major, &minor) != 2 ||
      sscanf(TF_Version(), "%d.%d", &running_major, &running_minor) != 2) {
    Fail("cannot read the version in %s", path);
  }
  fclose(file);
  if (major != running_major || minor != running_minor) {
    Fail("%s was built for TensorFlow %s, but %s is running. Rebuild it.", library, built,
         TF_Version());
  }
}

// The C API gives the signatures only as a serialized MetaGraphDef, which TensorFlow has checked.
typedef struct {
  const uint8_t *next, *end;
} Message;

static uint64_t TakeNumber(Message* message) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint8_t byte = *message->next++;
    value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return value;
  }
}

// Moves past the next string or message that has this field number. Gives nulls if there is none.
static Message TakeField(Message* message, uint64_t number) {
  while (message->next != message->end) {
    const uint64_t key = TakeNumber(message), type = key & 7;
    const uint64_t size = type == 1 ? 8 : type == 5 ? 4 : TakeNumber(message);
    if (type != 0) message->next += size;
    if (type == 2 && key >> 3 == number) return (Message){message->next - size, message->next};
  }
  return (Message){NULL, NULL};
}

static Message Field(Message message, uint64_t number) { return TakeField(&message, number); }

enum { kSignatures = 5, kMapKey = 1, kMapValue = 2, kInputs = 1, kOutputs = 2, kTensorName = 1 };

static Message FindSignature(const TF_Buffer* meta_graph, const char* name) {
  Message rest = {meta_graph->data, (const uint8_t*)meta_graph->data + meta_graph->length};
  for (Message entry; (entry = TakeField(&rest, kSignatures)).next;) {
    const Message key = Field(entry, kMapKey);
    const size_t size = (size_t)(key.end - key.next);
    if (size == strlen(name) && !memcmp(key.next, name, size)) return Field(entry, kMapValue);
  }
  Fail("the model has no signature %s", name);
}

// The signature's only input or output. A tensor is named like "StatefulPartitionedCall:0".
static TF_Output OnlyTensor(TF_Graph* graph, Message signature, int side) {
  const char* what = side == kInputs ? "input" : "output";
  const Message name = Field(Field(TakeField(&signature, side), kMapValue), kTensorName);
  if (!name.next || TakeField(&signature, side).next) Fail("the model needs one dense %s", what);
  char text[kMaxName];
  snprintf(text, sizeof text, "%.*s", (int)(name.end - name.next), (const char*)name.next);
  char* colon = strchr(text, ':');
  if (colon) *colon = '\0';
  const TF_Output tensor = {TF_GraphOperationByName(graph, text), colon ? atoi(colon + 1) : 0};
  if (!tensor.oper || tensor.index < 0 || tensor.index >= TF_OperationNumOutputs(tensor.oper)) {
    Fail("the graph lacks the %s %s", what, text);
  }
  if (!TF_DataTypeSize(TF_OperationOutputType(tensor))) Fail("the %s is not numeric", what);
  return tensor;
}

static TF_Tensor* ReadInput(TF_DataType type, char** sizes, int rank) {
  int64_t shape[kMaxRank];
  size_t bytes = TF_DataTypeSize(type);
  for (int i = 0; i < rank; ++i) {
    char* end;
    shape[i] = strtoll(sizes[i], &end, 10);
    if (*end || shape[i] < 1) Fail("the size %s is not a positive number", sizes[i]);
    if ((uint64_t)shape[i] > PTRDIFF_MAX / bytes) Fail("the input is too large");
    bytes *= (size_t)shape[i];
  }
  TF_Tensor* tensor = TF_AllocateTensor(type, shape, rank, bytes);
  if (!tensor || !TF_TensorData(tensor)) Fail("cannot allocate %zu bytes for the input", bytes);
  if (fread(TF_TensorData(tensor), 1, bytes, stdin) != bytes || getchar() != EOF) {
    Fail("an input of that shape has exactly %zu bytes", bytes);
  }
  return tensor;
}

int main(int argc, char** argv) {
  const int first = argc > 1 && !strcmp(argv[1], "-l") ? 3 : 1, rank = argc - first - 1;
  if (rank < 0 || rank > kMaxRank) Fail("usage: serve [-l LIBRARY] MODEL SIZE... <input >output");
  TF_Status* status = TF_NewStatus();

  // The ops must be registered before the model is loaded, unless they are linked in.
  if (first == 3) {
    CheckVersion(argv[2]);
    TF_Library* library = TF_LoadLibrary(argv[2], status);
    Check(status);
    TF_DeleteLibraryHandle(library);  // The ops stay loaded.
  }

  const char* tag = "serve";
  TF_Graph* graph = TF_NewGraph();
  TF_Buffer* meta_graph = TF_NewBuffer();
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, argv[first], &tag, 1, graph, meta_graph, status);
  Check(status);
  const Message signature = FindSignature(meta_graph, "serving_default");
  const TF_Output input = OnlyTensor(graph, signature, kInputs);
  const TF_Output output = OnlyTensor(graph, signature, kOutputs);

  // A server repeats this part, from as many threads as it likes.
  TF_Tensor *x = ReadInput(TF_OperationOutputType(input), argv + first + 1, rank), *y = NULL;
  TF_SessionRun(session, NULL, &input, &x, 1, &output, &y, 1, NULL, 0, NULL, status);
  Check(status);
  const size_t bytes = TF_TensorByteSize(y);
  if (fwrite(TF_TensorData(y), 1, bytes, stdout) != bytes || fflush(stdout)) {
    Fail("cannot write the output");
  }
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);

  TF_DeleteSession(session, status);
  Check(status);
  TF_DeleteSessionOptions(options);
  TF_DeleteBuffer(meta_graph);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
