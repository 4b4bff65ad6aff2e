// Makes the toolkit's libcu++ the standard library of a source that includes one of its headers.
#pragma once

namespace cuda::std {}
namespace std {
using namespace ::cuda::std;
}
