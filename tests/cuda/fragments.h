// Which lane of a warp holds which element, as the PTX manual gives it. The emulation is only as
// right as this, so fragments_test.cc holds it to CUTLASS's tables.
#ifndef TESTS_CUDA_FRAGMENTS_H_
#define TESTS_CUDA_FRAGMENTS_H_

namespace octet::test {

struct Element {
  int row, column;
};

// For mma.sync m16n8k32 on bytes. `i` counts a lane's elements across its registers.
constexpr Element MmaA(int lane, int i) {
  return {lane / 4 + i / 4 % 2 * 8, lane % 4 * 4 + i % 4 + i / 8 * 16};
}
constexpr Element MmaB(int lane, int i) { return {lane % 4 * 4 + i % 4 + i / 4 * 16, lane / 4}; }
constexpr Element MmaSum(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }

// For ldmatrix.x4: the lane that names the row, and the word of it, that register `i` receives.
constexpr Element LoadedWord(int lane, int i) { return {8 * i + lane / 4, lane % 4}; }

}  // namespace octet::test

#endif  // TESTS_CUDA_FRAGMENTS_H_
