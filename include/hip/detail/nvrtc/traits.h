// The parts of the standard library that our own headers use. AMD's hiprtc has such a namespace under this name.
#pragma once

#include "gnu.h"

namespace __hip_internal {

using std::initializer_list;
using ::int16_t, ::int32_t, ::uint16_t, ::uint32_t, ::uint8_t;
typedef signed char int8_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

template <class T, T constant>
struct integral_constant {
  static constexpr T value = constant;
};
template <bool value>
using bool_constant = integral_constant<bool, value>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <bool, class = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool, class T, class> struct conditional { typedef T type; };
template <class T, class U> struct conditional<false, T, U> { typedef U type; };
template <class T> struct remove_reference { typedef T type; };
template <class T> struct remove_reference<T&> { typedef T type; };
template <class T> struct remove_reference<T&&> { typedef T type; };

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class Base, class T> struct is_base_of : bool_constant<__is_base_of(Base, T)> {};
template <class T> struct is_standard_layout : bool_constant<__is_standard_layout(T)> {};
template <class T> struct is_trivial : bool_constant<__is_trivial(T)> {};

template <class T, class... Types> struct is_among : false_type {};
template <class T, class First, class... Rest>
struct is_among<T, First, Rest...>
    : bool_constant<is_same<const volatile T, const volatile First>::value || is_among<T, Rest...>::value> {};
template <class T>
struct is_integral : is_among<T, int, unsigned, bool, char, signed char, unsigned char, short, unsigned short, long,
                              unsigned long, long long, unsigned long long, wchar_t, char16_t, char32_t> {};
template <class T> struct is_floating_point : is_among<T, float, double, long double> {};
template <class T> struct is_arithmetic : bool_constant<is_integral<T>::value || is_floating_point<T>::value> {};
template <class T, bool = is_arithmetic<T>::value> struct is_signed : false_type {};
template <class T> struct is_signed<T, true> : bool_constant<T(-1) < T(0)> {};

template <class> struct tuple_size;
template <size_t, class> struct tuple_element;

template <class T>
constexpr typename remove_reference<T>::type&& move(T&& value) {
  return static_cast<typename remove_reference<T>::type&&>(value);
}

}  // namespace __hip_internal
