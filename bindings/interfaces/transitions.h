// The row of a replay buffer of one shape.
#pragma once

#include <cstddef>

namespace rltools_py {

// Where each field starts in a row, and the row's width, in numbers.
struct RowLayout {
    size_t observations, actions, rewards, next_observations, terminated, truncated;
    size_t privileged, next_privileged, width;
};

template <class T>
struct Transition {
    const T *observation, *action, *next_observation, *privileged, *next_privileged;
    T reward;
    bool terminated, truncated;
};

template <class T>
class Transitions {
public:
    virtual RowLayout layout() const noexcept = 0;
    virtual void write(const Transition<T>& transition, T* row) const noexcept = 0;

protected:
    ~Transitions() = default;
};

}  // namespace rltools_py
