// Stands in for <boost/any.hpp> where the image has no Boost. It includes the standard headers that Boost's does.
#pragma once
#include <any>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <typeinfo>
#include <unistd.h>

namespace boost {
using bad_any_cast = std::bad_any_cast;

class any {
public:
    any() = default;
    template <class T, class = std::enable_if_t<!std::is_same_v<std::decay_t<T>, any>>>
    any(T&& value) : held(std::forward<T>(value)) {}
    bool empty() const { return !held.has_value(); }
    void clear() { held.reset(); }
    any& swap(any& other) { return held.swap(other.held), *this; }
    const std::type_info& type() const { return held.type(); }
    std::any held;
};

template <class T> T* any_cast(any* from) { return from ? std::any_cast<T>(&from->held) : nullptr; }
template <class T> const T* any_cast(const any* from) { return from ? std::any_cast<T>(&from->held) : nullptr; }
template <class T> T any_cast(any& from) { return std::any_cast<T>(from.held); }
template <class T> T any_cast(const any& from) { return std::any_cast<T>(from.held); }
}  // namespace boost
