// The types that HIP's atomics take.
#pragma once

namespace __hipshare {

// `number` is any of them, and `integer` leaves out float and double.
template <class T>
struct atomic_type {};
template <class T>
struct atomic_number {
  typedef T number;
  typedef T comparable;
};
template <class T>
struct atomic_integer : atomic_number<T> {
  typedef T integer;
};
template <>
struct atomic_type<int> : atomic_integer<int> {};
template <>
struct atomic_type<unsigned> : atomic_integer<unsigned> {};
template <>
struct atomic_type<long> : atomic_integer<long> {};
template <>
struct atomic_type<unsigned long> : atomic_integer<unsigned long> {};
template <>
struct atomic_type<long long> : atomic_integer<long long> {};
template <>
struct atomic_type<unsigned long long> : atomic_integer<unsigned long long> {};
template <>
struct atomic_type<float> : atomic_number<float> {};
template <>
struct atomic_type<double> : atomic_number<double> {};
template <>
struct atomic_type<unsigned short> {
  typedef unsigned short comparable;
};

}  // namespace __hipshare
