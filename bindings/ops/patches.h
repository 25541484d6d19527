// What a window sees at each of its positions, as the rows of a matrix. A convolution is a dense
// layer on those. Place p of image i is patch i * positions + p.
#pragma once

#include <cstring>

#include "core/simd.h"
#include "ops/window.h"

namespace rltools_py::ops {

template <class T>
class Patches {
public:
    // A patch's short runs are moved as whole vectors, so both arrays need this many numbers more.
    static constexpr size_t SLACK = 32 / sizeof(T);

    explicit Patches(const Window& window)
        : channels_(window.channels), down_(window.down), across_(window.across) {
        for (size_t channel = 0; channel < channels_; channel++) {
            for (size_t y = 0; y < down_.kernel; y++)
                runs_.push_back((channel * down_.padded() + y) * across_.padded());
        }
    }

    size_t width() const { return runs_.size() * across_.kernel; }
    size_t padded_size() const { return channels_ * down_.padded() * across_.padded() + SLACK; }

    // Fills in `count` patches from `first` on. `padded` must be kept from one call to the next.
    void gather(const T* images, size_t first, size_t count, T* padded, T* patches) const {
        const auto start = [&](size_t image) {
            if (down_.padding || across_.padding) std::fill_n(padded, padded_size(), T(0));
            for_each_line(image, [&](size_t plain, size_t inside, size_t length) {
                std::copy_n(images + plain, length, padded + inside);
            });
        };
        const auto copy = [&](size_t patch, size_t corner) {
            const size_t bytes = across_.kernel * sizeof(T);
            T* to = patches + patch * width();
            if (bytes <= 16) return copy_runs(padded + corner, to, Bytes<16>{});
            if (bytes <= 32) return copy_runs(padded + corner, to, Bytes<32>{});
            copy_runs(padded + corner, to, bytes);
        };
        walk(first, count, start, copy, [](size_t) {});
    }

    // Its gradient. An image is written when its last patch has come.
    void scatter(const T* patches, size_t first, size_t count, T* padded, T* images) const {
        const auto start = [&](size_t) { std::fill_n(padded, padded_size(), T(0)); };
        const auto add = [&](size_t patch, size_t corner) {
            add_runs(patches + patch * width(), padded + corner);
        };
        const auto finish = [&](size_t image) {
            for_each_line(image, [&](size_t plain, size_t inside, size_t length) {
                std::copy_n(padded + inside, length, images + plain);
            });
        };
        walk(first, count, start, add, finish);
    }

private:
    template <size_t COUNT>
    using Bytes = std::integral_constant<size_t, COUNT>;

    // Calls visit(number from `first`, offset in the padded image) on each patch.
    template <class Start, class Visit, class Finish>
    void walk(size_t first, size_t count, Start start, Visit visit, Finish finish) const {
        const size_t rows = down_.positions(), columns = across_.positions();
        size_t image = first / (rows * columns), y = first / columns % rows, x = first % columns;
        for (size_t patch = 0; patch < count; patch++) {
            if (x == 0 && y == 0) start(image);
            visit(patch, y * down_.stride * across_.padded() + x * across_.stride);
            if (++x < columns) continue;
            x = 0;
            if (++y < rows) continue;
            y = 0;
            finish(image++);
        }
    }

    // Calls function(offset among the images, offset in the padded one, length).
    template <class Function>
    void for_each_line(size_t image, Function function) const {
        const size_t size = channels_ * down_.size * across_.size;
        if (!down_.padding && !across_.padding) return function(image * size, 0, size);
        for (size_t channel = 0, plain = image * size; channel < channels_; channel++) {
            for (size_t y = 0; y < down_.size; y++, plain += across_.size) {
                const size_t line = channel * down_.padded() + down_.padding + y;
                function(plain, line * across_.padded() + across_.padding, across_.size);
            }
        }
    }

    // What is copied beyond a run is overwritten by the next one.
    template <class Size>
    void copy_runs(const T* corner, T* to, Size bytes) const {
        const size_t length = across_.kernel, count = runs_.size(), *runs = runs_.data();
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++) std::memcpy(to + i * length, corner + runs[i], bytes);
    }

    void add_runs(const T* patch, T* corner) const {
        typedef T Piece __attribute__((vector_size(16)));
        constexpr size_t LANES = 16 / sizeof(T);
        const size_t length = across_.kernel, count = runs_.size(), *runs = runs_.data();
        for (size_t at = 0; at < length; at += LANES) {
            Piece lane{};
            for (size_t i = 0; i < LANES; i++) lane[i] = T(at + i);
            const auto is_inside = lane < T(length);
#pragma GCC unroll 4
            for (size_t i = 0; i < count; i++) {
                Piece given, sum;
                std::memcpy(&given, patch + i * length + at, 16);
                std::memcpy(&sum, corner + runs[i] + at, 16);
                sum += is_inside ? given : Piece{};
                std::memcpy(corner + runs[i] + at, &sum, 16);
            }
        }
    }

    size_t channels_;
    Window::Extent down_, across_;
    std::vector<size_t> runs_;  // where each line of a patch starts, from its corner
};

}  // namespace rltools_py::ops
