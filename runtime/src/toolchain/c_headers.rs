//! What device code takes from C's headers, which NVRTC lacks. A source that needs more goes to nvcc.

const STDINT: &str = "#pragma once
#include <cuda/std/cstdint>
#define KDSL_INTEGERS(kind) \\
    using ::cuda::std::kind##8_t;  using ::cuda::std::kind##16_t; \\
    using ::cuda::std::kind##32_t; using ::cuda::std::kind##64_t;
KDSL_INTEGERS(int) KDSL_INTEGERS(uint)
using ::cuda::std::intptr_t; using ::cuda::std::uintptr_t;
";

const CSTDINT: &str = "#pragma once
#include <stdint.h>
namespace std { KDSL_INTEGERS(int) KDSL_INTEGERS(uint) using ::intptr_t; using ::uintptr_t; }
";

const CSTDDEF: &str = "#pragma once
namespace std { using ::size_t; using ::ptrdiff_t; }
";

const MATH: &str = "#pragma once
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#define M_PI 3.14159265358979323846
";

const FLOAT: &str = "#include <cuda/std/cfloat>\n";
const LIMITS: &str = "#include <cuda/std/climits>\n";

/// Each header's name and text. A header is empty where NVRTC has its declarations built in.
pub(super) const C_HEADERS: [(&str, &str); 18] = [
    ("assert.h", ""),
    ("cassert", ""),
    ("float.h", FLOAT),
    ("cfloat", FLOAT),
    ("limits.h", LIMITS),
    ("climits", LIMITS),
    ("math.h", MATH),
    ("cmath", "#include <math.h>\n"),
    ("stddef.h", ""),
    ("cstddef", CSTDDEF),
    ("stdint.h", STDINT),
    ("cstdint", CSTDINT),
    ("stdio.h", ""),
    ("cstdio", ""),
    ("stdlib.h", ""),
    ("cstdlib", ""),
    ("string.h", ""),
    ("cstring", ""),
];
