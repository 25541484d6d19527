// Zeroed, aligned memory.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "core/platform.h"

namespace rltools_py {

inline size_t checked_product(size_t a, size_t b) {
    size_t product;
    if (__builtin_mul_overflow(a, b, &product)) throw std::bad_alloc();
    return product;
}

template <class T>
class Buffer {
    static constexpr size_t ALIGNMENT = 64;
    // From here on, memory comes straight from the OS, which zeroes a page at its first use.
    static constexpr size_t MAPPED = 256 << 10, HUGE_PAGES = 4 << 20;

public:
    Buffer() = default;

    explicit Buffer(size_t size) : size_(size) {
        const size_t bytes = checked_product(size, sizeof(T));
        if (bytes >= MAPPED) {
            void* pages =
                mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
            if (pages == MAP_FAILED) throw std::bad_alloc();
            if (bytes >= HUGE_PAGES) ask_for_huge_pages(pages, bytes);
            data_ = static_cast<T*>(pages);
        } else {
            void* block;
            if (posix_memalign(&block, ALIGNMENT, std::max<size_t>(bytes, 1)))
                throw std::bad_alloc();
            data_ = static_cast<T*>(std::memset(block, 0, bytes));
        }
    }

    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }

    ~Buffer() {
        if (size_ * sizeof(T) >= MAPPED) {
            munmap(data_, size_ * sizeof(T));
        } else {
            std::free(data_);
        }
    }

    // Makes room for `size` items. If it has to grow, what it held is lost.
    void reserve(size_t size) {
        if (size > size_ || !data_) *this = Buffer(size);
    }

    Buffer copy() const {
        Buffer other(size_);
        std::copy_n(data_, size_, other.data_);
        return other;
    }

    T* data() const { return data_; }
    size_t size() const { return size_; }
    T& operator[](size_t index) const { return data_[index]; }

private:
    T* data_ = nullptr;
    size_t size_ = 0;
};

// Rounds a number of bytes up, so that the next array starts on a cache line.
constexpr size_t aligned(size_t bytes) {
    return (bytes + 63) / 64 * 64;
}

}  // namespace rltools_py
