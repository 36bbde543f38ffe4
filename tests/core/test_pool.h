// A plain thread pool that stands in for TensorFlow's.
#ifndef TESTS_CORE_TEST_POOL_H_
#define TESTS_CORE_TEST_POOL_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "tf_ops/core/base/workers.h"

namespace octet::test {

class TestPool : public Pool {
 public:
  // Claims `threads` threads, of which only `running` ever take work: the others are "busy".
  TestPool(int threads, int running) : threads_(threads) {
    for (int i = 0; i < running; ++i) workers_.emplace_back([this] { Serve(); });
  }

  ~TestPool() override {
    for (size_t i = 0; i < workers_.size(); ++i) Schedule(nullptr);
    for (std::thread& worker : workers_) worker.join();
  }

  int threads() const override { return threads_; }
  const void* id() const override { return this; }

  void Schedule(std::function<void()> work) const override {
    const std::lock_guard<std::mutex> lock(mutex_);
    queue_.push_back(std::move(work));
    ready_.notify_one();
  }

  bool idle() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return queue_.empty();
  }

 private:
  void Serve() {
    while (true) {
      std::unique_lock<std::mutex> lock(mutex_);
      ready_.wait(lock, [&] { return !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!work) return;
      work();
    }
  }

  const int threads_;
  mutable std::mutex mutex_;
  mutable std::condition_variable ready_;
  mutable std::deque<std::function<void()>> queue_;
  std::vector<std::thread> workers_;
};

}  // namespace octet::test

#endif  // TESTS_CORE_TEST_POOL_H_
