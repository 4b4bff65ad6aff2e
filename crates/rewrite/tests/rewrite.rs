//! The rewrite as text. What the result means is tested by running it, in `tests/hip/kernels_*.cc`.

use hipshare_rewrite::{Error, Family, Options};

fn rewrite(source: &[u8]) -> Result<Vec<u8>, Error> {
    let options = Options { shares_device_code: true, ..Options::default() };
    Ok(hipshare_rewrite::rewrite(source, options)?.text)
}

/// The rewritten source, without spaces and with the headers' namespace shortened to `$`.
fn rewritten(source: &str) -> String {
    let output = String::from_utf8(rewrite(source.as_bytes()).unwrap()).unwrap();
    output.replace(' ', "").replace("::__hipshare::cpu::", "$")
}

fn error(source: &str) -> String {
    rewrite(source.as_bytes()).unwrap_err().to_string()
}

#[test]
fn host_code_is_left_alone() {
    let source = br#"
        # 1 "a.cc"
        #pragma once
        template <class T> friend S& operator<<<T>(S&, T); /* k<<<1, 1>>>() */
        const char *a = "__global__ <<<", *b = R"x(")" __shared__ {)x"; char c = '{'; int n = 1'000;
        __attribute__((__noinline__, cold)) void f(dim3 blockDim) { for (;; i += gridDim.x) abort(); }
        // __device__ ( \xff
    "#;
    assert_eq!(rewrite(source).unwrap(), source);
}

#[test]
fn a_launch_takes_the_whole_callee_and_no_more() {
    for (before, callee) in [
        ("", "k"),
        ("return ", "::a::b<c<1>,(2>1)>::k"),
        ("if(x)", "(k<a,b>)"),
        ("if(x)", "::k"),
        ("else ", "(*p)"),
        ("x=y,", "p->table[i].get(1)(2)"),
        ("label:", "static_cast<K>(k)"),
        ("", "decltype(x)::k"),
        ("", "k<1<<2>"),
    ] {
        let expected = format!(
            "{{{before}(::__hipPushCallConfiguration(g,f<int>(b))?static_cast<void>(0):{callee}(a));}}"
        );
        for (open, close) in [("<<<", ">>>"), ("<< <", ">> >")] {
            let source = format!("{{ {before}{callee}{open}g, f<int>(b){close}(a); }}");
            assert_eq!(rewritten(&source), expected.replace(' ', ""));
        }
    }
}

#[test]
fn every_line_stays_where_it_was() {
    let source = "template <class\n>\n__global__ void __launch_bounds__(\n64) k(int\n a,\nint) {\n\
                  #pragma unroll\none;\n}\nvoid f() { k<\nint>\n# 20 \"b.h\" 3\n<<<1,\n1>>>(\ntwo); }\n";
    let output = rewritten(source);
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines.len(), source.lines().count());
    assert_eq!([lines[6], lines[7], lines[11], lines[14]], ["", "one;", "#20\"b.h\"3", "two));}"]);
}

#[test]
fn parameters_of_any_shape_are_found() {
    for (parameter, renamed) in [
        ("unsigned", "unsigned__hipshare_0"),
        ("const T", "constT__hipshare_0"),
        ("struct s s", "structs__hipshare_0"),
        ("typename a<b, c>::d* = nullptr", "typenamea<b,c>::d*__hipshare_0=nullptr"),
        ("std::array < int, 2 > x", "std::array<int,2>__hipshare_0"),
        ("T (&x)[3]", "T(&__hipshare_0)[3]"),
        ("int (*)(int x)", "int(*__hipshare_0)(intx)"),
        ("int S::*x", "intS::*__hipshare_0"),
        ("[[maybe_unused]] decltype(y) x", "[[maybe_unused]]decltype(y)__hipshare_0"),
        ("T*... x", "T*...__hipshare_0"),
    ] {
        let output = rewritten(&format!("__global__ void k({parameter}) {{}}"));
        assert!(output.starts_with(&format!("voidk({renamed}){{")), "{output}");
    }
}

#[test]
fn only_variables_that_a_namespace_defines_are_registered() {
    let output = rewritten(
        "__device__ int a, *b = f(1, 2), c[2]{}; extern __device__ int no; extern __constant__ int d = 1;
         namespace n::m { extern \"C\" { __device__ __managed__ P<int, int> e(1, 2); } }
         __device__ int (*f)(int); __device__ int no(int), (*no(T))(int); __device__ S::S() {}
         __device__ bool operator==(S, S); template <class T> __device__ T no; __device__ __shared__ int no;
         struct S { __device__ operator int(); }; void g() { static __device__ int no; }
         auto no = [] __device__ (int no) { return no; };",
    );
    let names: Vec<_> = output.split("(101)))(__builtin_addressof(").skip(1).map(|rest| &rest[..2]).collect();
    assert_eq!(names, ["a)", "b)", "c)", "d)", "e)", "f)"]);
    assert!(output.contains("\"e\",1)") && output.contains("\"f\",0)"));
}

#[test]
fn qualifiers_do_not_repeat_a_specifier() {
    assert!(rewritten("__shared__ static int a;").starts_with("thread_localstaticint__"));
    assert!(
        rewritten("static alignas(8) __shared__ int a;").starts_with("staticalignas(8)thread_localint__")
    );
    assert_eq!(rewritten("inline __forceinline__ int f();"), "inline__attribute__((always_inline))intf();");
}

#[test]
fn only_grid_strides_and_loops_that_may_wait_give_way() {
    let body = |code: &str| rewritten(&format!("__device__ void f() {{ {code} }}"));
    assert!(body("int s = gridDim.x * 2; for (;; i += s) {}").contains(";$stride(),i+=s"));
    assert!(body("while (i < n) { g(); i = i + gridDim.x; }").contains(";$stride(),i=i+"));
    assert!(!body("for (;; i += blockDim.x) {}").contains("stride"));
    assert!(body("while (*flag == 0);").contains("yield_in_spin"));
    assert!(
        body("volatile int* p; do { x = *p; } while (!x);").contains("do{::__hipshare::yield_in_spin();")
    );
    assert!(!body("do { g(); } while (0); while (int x = g());").contains("yield_in_spin"));
}

#[test]
fn inner_branches_and_earlier_functions_rejoin_first() {
    let output = rewritten(
        "__device__ int f() { if (a) return 0; return __any(1); }
         __device__ void g() { if (b) h(); for (;;) if (c) f(); else if (d) do { f(); } while (e); k(); }",
    );
    let output = output.replace("const$Rejoin", "").replace("__hipshare_rejoin_", "");
    let expected = "intf(){{<0>0{};if(a)return0;return__any(1);}}\n\
                    voidg(){if(b)h();{<4>4{};for(;;){<3>3{};\
                    if(c)f();else{$rejoin<1>();if(d){<2>2{};do{f();}while(e);}}}}k();}";
    assert_eq!(output, expected);
}

#[test]
fn a_guard_stays_if_a_later_function_votes() {
    let kernel = "__global__ void k() { int i = threadIdx.x; if (i < n) f(); }";
    assert!(rewritten(&format!("{kernel} __device__ void f() {{}}")).contains("Shape::guarded"));
    assert!(!rewritten(&format!("{kernel} __device__ void f() {{ __any(1); }}")).contains("Shape::guarded"));
}

#[test]
fn only_an_exchange_through_volatile_memory_is_refused() {
    let is_refused = |code: &str| {
        let before = "typedef volatile int V; using W = volatile int; extern __shared__ volatile int g[]; \
                      __device__ void wait() { __syncwarp(); }";
        rewritten(&format!("{before} __device__ void f(int* p, volatile T* v) {{ {code} }}"))
            .contains("$refuse(")
    };
    for code in [
        "v[t] += v[t + 2]; v[t] += v[t + 1];",
        "for (int s = 16; s; s /= 2) v[t] = max(v[t], v[t ^ s]);",
        "do { v[t] += v[t + 2]; } while (0); __threadfence_block(); x = v[t + 1];",
        "__shared__ volatile int s[8][8]; s[y][x] = 1; return s[leader][0];",
        "volatile int *a = p, *b = p; b[t] = 1; x = b[t - 1];",
        "((volatile int*)p)[t] = 1; x = ((volatile int*)p)[t + 1];",
        "g[t] = 1; x = g[0];",
        "V* a = p; a[t] = 1; x = a[t + 1];",
        "W* a = p; a[t] = 1; x = a[t + 1];",
    ] {
        assert!(is_refused(code), "{code}");
    }
    for code in [
        "v[t] += v[t + 2]; __syncwarp(); v[t] += v[t + 1];",
        "for (;;) { if (t < s) v[t] += v[t + s]; wait(); }",
        "v[t] = 1; v[t + 64] = 2; x = v[t];",
        "v[t] = 1; while (!v[t - 1]) {}",
        "v[0] = 1; x = v[1];",
        "while (a != b) { v[a] = b; b = v[b]; }",
        "if (a) v[t] = v[t + 1]; else v[t] = v[t - 1];",
        "volatile int own[4]; own[i] = 1; x = own[i + 1];",
        "p[t] = 1; x = p[t + 1];",
    ] {
        assert!(!is_refused(code), "{code}");
    }
}

/// How many functions are refused, given what the host's pass and the device's have in place of `@`.
fn refusals(source: &str, on_host: &str, on_device: &str) -> Result<usize, Error> {
    let device = source.replace('@', on_device);
    let options = Options { device_text: Some(device.as_bytes()), ..Options::default() };
    let text = hipshare_rewrite::rewrite(source.replace('@', on_host).as_bytes(), options)?.text;
    Ok(String::from_utf8(text).unwrap().matches("::refuse(").count())
}

#[test]
fn what_differs_in_the_device_pass_is_refused_and_no_more() {
    for (source, on_host, on_device, expected) in [
        ("int f(int) { return @; } int f() { return 0; }", "0", "1", 1),
        (
            "namespace n { template <class T> struct S : B<T> { public: S() : a{@} {} int g() {} }; }",
            "0",
            "1",
            1,
        ),
        ("struct S { bool operator<(S) const { @ } bool operator==(S) {} };", "", "f();", 1),
        ("int main() { a[0] = [] { return 1; }; g([=] __device__ (int) { @ }); }", "", "f();", 2),
        ("template <class T> __device__ T f(T) {} @", "", "template <> __device__ int f(int) {}", 1),
        ("@ int f() {}", "struct Log { int n; }; void log() {}", "__device__ int g() {}", 0),
        ("template <class T> int f(T) {} @", "int f(int) {}", "", 1),
        ("template <class T> int f(T) {} namespace n { @ }", "int f(S) {}", "", 1),
        ("int f(long) {} @", "\n# 1 \"cstdlib\" 3\nint f(int) {}", "", 0),
        ("@ int f() {}", "inline", "__host__ __device__ __forceinline__", 0),
        ("const char* built = @;", "\"10:00:00\"", "\"10:00:01\"", 0),
    ] {
        assert_eq!(refusals(source, on_host, on_device).unwrap(), expected, "{source}");
    }
    for source in [
        "constexpr int n = @;",
        "typedef A<@> B;",
        "using B = A<@>;",
        "struct S { int a[@]; };",
        "struct alignas(@) S {};",
        "enum { n = @ };",
    ] {
        let error = refusals(&format!("int f() {{}}\n{source}"), "4", "8").unwrap_err().to_string();
        assert!(error.starts_with("<input>:2: error: a definition that differs"), "{source}: {error}");
    }
}

#[test]
fn shared_variables_that_stay_thread_local_are_marked_or_refused() {
    let with = |family, declaration: &str| {
        let source = format!("__global__ void k() {{ {declaration} }}");
        let options = Options { family, ..Options::default() };
        let text =
            String::from_utf8(hipshare_rewrite::rewrite(source.as_bytes(), options).unwrap().text).unwrap();
        ["__hipshare_local_shared = 1", "union with no name"].map(|mark| text.contains(mark))
    };
    assert_eq!(
        with(Family::Clang, "__shared__ union { int a; } named; extern __shared__ int b[];"),
        [false; 2]
    );
    assert_eq!(with(Family::Gcc, "__shared__ union { int a; };"), [true, false]);
    assert_eq!(with(Family::Clang, "__shared__ union { int a; };"), [true; 2]);
}

#[test]
fn a_kernel_is_marked_if_it_may_divide() {
    for (source, expected) in [
        ("__global__ void k() { a /= b; }", true),
        ("__global__ void k() { f(); } __device__ int f() { return a % b; }", true),
        ("constexpr int f() { return a / b; } __global__ void k() { f(); }", true),
        ("__global__ void k() { a *= b; } int main() { return a / b; }", false),
    ] {
        let text = hipshare_rewrite::rewrite(source.as_bytes(), Options::default()).unwrap().text;
        assert_eq!(String::from_utf8(text).unwrap().contains("__hipshare_divides = 1"), expected, "{source}");
    }
}

#[test]
fn clangs_vector_attribute_is_an_error_for_gcc_alone() {
    let source = "typedef float F __attribute__((aligned(16), ext_vector_type(4)));";
    assert!(error(source).contains("install clang"));
    let options = Options { family: Family::Clang, ..Options::default() };
    assert!(hipshare_rewrite::rewrite(source.as_bytes(), options).is_ok());
    assert!(rewrite(b"int n = f((matrix_type(4)));").is_ok());
}

#[test]
fn types_tell_accesses_apart_unless_device_code_casts_pointers() {
    let is_strict = |source: &str| {
        let flags = hipshare_rewrite::rewrite(source.as_bytes(), Options::default()).unwrap().flags;
        !flags.contains(&"-fno-strict-aliasing")
    };
    for cast in ["reinterpret_cast<P>(p)", "*(int* const)p", "(int&)x", "static_cast<A<int>*>(p)"] {
        assert!(!is_strict(&format!("__device__ void f() {{ y = {cast}; }}")), "{cast}");
        assert!(is_strict(&format!("void f() {{ y = {cast}; }}")), "{cast}");
    }
    assert!(is_strict("__global__ void k(int*) { y = (int)x * static_cast<T&&>(*p) + sizeof(int*); }"));
}

#[test]
fn a_guard_is_lifted_only_where_that_is_plainly_sound() {
    let is_lifted =
        |body: &str| rewritten(&format!("__global__ void k() {{ {body} }}")).contains("Shape::guarded");
    for body in [
        "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) f();",
        "const std::size_t i = (::threadIdx.x) + static_cast<size_t>(blockIdx.x) * 64; if (i >= p.n) return;",
        "auto t = threadIdx.x, y = threadIdx.y; long x = (long)b * size_t{c} + t;
         if ((0 < x) && x <= w - 1 && y < h) {}",
    ] {
        assert!(is_lifted(body), "{body}");
    }
    for index in [
        "threadIdx.x % 2",
        "2 * threadIdx.x",
        "b - threadIdx.x",
        "f() + threadIdx.x",
        "*p + threadIdx.x",
        "++b + threadIdx.x",
        "b << 1 + threadIdx.x",
        "threadIdx.x + threadIdx.x",
        "(f)(1) + threadIdx.x",
        "p[0] + threadIdx.x",
    ] {
        assert!(!is_lifted(&format!("int i = {index}; if (i < n) f();")), "{index}");
    }
    for rest in [
        "if (i < a || i > b) f();",
        "if (i > a && i < b) return;",
        "if (i != n) f();",
        "if (i % 4 < 2) f();",
        "if (i < f()) f();",
        "if (i < n ? a : b) f();",
        "if (i << 1) f();",
        "f(); if (i < n) f();",
        "int j = i % 2; if (i < n && j < 1) f();",
        "if (i < n) __any(1);",
    ] {
        assert!(!is_lifted(&format!("int i = threadIdx.x; {rest}")), "{rest}");
    }
}

#[test]
fn a_loop_runs_step_by_step_only_if_its_steps_are_independent() {
    let is_lifted = |head: &str, body: &str| {
        let prologue = "const T s = scale; int first = (int)threadIdx.x + blockIdx.x * blockDim.x;";
        rewritten(&format!("__global__ void k() {{ {prologue} for ({head}) {body} }}"))
            .contains("Shape::strided")
    };
    let head = "size_t i = first; i < n; i += gridDim.x * blockDim.x";
    for body in
        ["a[i] = s * b[i];", "{ T x = sqrt(a[i]); if (x <= 1 && x != 0) { a[i].y += static_cast<T>(x); } }"]
    {
        assert!(is_lifted(head, body), "{body}");
    }
    for body in [
        "n = a[i];",
        "sum += a[i];",
        "i <<= 1;",
        "a[n++] = 1;",
        "f(i);",
        "f<T>(i);",
        "(*f)(i);",
        "{ auto p = &n; }",
        "{ T&& r = n; }",
        "{ T r{n}; }",
        "if (a[i]) break;",
        "if (a[i]) {} else n = 1;",
        "a[i] = 1; a[0] = 2;",
        "{} a[0] = 2;",
        "if (a[i]) {} a[0] = 2;",
    ] {
        assert!(!is_lifted(head, body), "{body}");
    }
    for head in [
        "int i = first; i > n; i += 2",
        "int i = first; i < n; i += i",
        "int i = first; i < n; i *= 2",
        "int i = 0; i < n; i += 2",
        "; first < n; first += 2",
    ] {
        assert!(!is_lifted(head, "a[i] = 1;"), "{head}");
    }
}

#[test]
fn errors_name_the_users_file_and_line() {
    let marker = "# 1 \"other.h\"\n# 40 \"dir/a \\\"b\\\" \\303\\251.hip\" 2\n\n";
    for (source, message) in [
        ("void f() { k<<<1, 1(); }", "expected '>>>' and the kernel's arguments after '<<<'"),
        ("void f() { <<<1, 1>>>(); }", "expected a kernel before '<<<'"),
        ("void f() { g(1;\n}", "this '(' has no matching bracket"),
        ("extern __shared__ int;", "expected `extern __shared__ T name[];`"),
    ] {
        assert_eq!(error(&format!("{marker}{source}")), format!("dir/a \"b\" é.hip:41: error: {message}"));
    }
}

const PIECES: &str = "__global__ __device__ __shared__ __constant__ __launch_bounds__ __forceinline__ extern \
    template class namespace void const int k i threadIdx.x gridDim while do for if else operator __shfl() \
    volatile goto switch case struct enum typedef __host__ static_cast ? && [i] <% %> \
    <<< >>> < > :: : ; , = += + * . ... () {} [] \" ' R\"( 1 \\ \n \n# /*";

const GROUPS: [(&str, &str); 8] = [
    ("(", ")"),
    ("{", "}"),
    ("[", "]"),
    ("k<<<1>>>(", ")"),
    ("__global__ void k(T){", "}"),
    ("__global__ void k(){int i=", ";}"),
    ("__global__ void k(){int i=threadIdx.x;if(", ");}"),
    ("__global__ void k(){for(int i=threadIdx.x;i<n;i+=s){", "}}"),
];

/// Pieces in any order, within brackets that pair.
fn jumble(random: &mut impl FnMut(usize) -> usize, depth: usize, output: &mut String) {
    let pieces: Vec<_> = PIECES.split(' ').collect();
    for _ in 0..random(8) {
        if depth > 0 && random(5) == 0 {
            let (open, close) = GROUPS[random(GROUPS.len())];
            output.push_str(open);
            jumble(random, depth - 1, output);
            output.push_str(close);
        } else {
            output.push_str(pieces[random(pieces.len())]);
            output.push_str([" ", " ", ""][random(3)]);
        }
    }
}

#[test]
fn any_jumble_gives_an_error_or_keeps_its_lines() {
    let mut state = 1u64;
    let mut random = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    for _ in 0..20_000 {
        let mut source = String::new();
        jumble(&mut random, 3, &mut source);
        let options = Options { device_text: source.as_bytes().get(1..), ..Options::default() };
        if let Ok(output) = hipshare_rewrite::rewrite(source.as_bytes(), options).map(|it| it.text) {
            // A literal that spans lines takes them along when it is copied.
            assert!(source.contains(['"', '\\']) || lines(&output) == lines(source.as_bytes()), "{source}");
        }
    }
}

/// Quadratic time or output would not finish here.
#[test]
fn repetition_and_nesting_are_handled_or_refused() {
    let count = 20_000;
    let mut sources: Vec<_> = PIECES.split(' ').map(|piece| format!("{piece} ").repeat(count)).collect();
    for (open, close) in
        [("__global__ void k() {", "}"), ("k<<<1>>>(", ")"), ("(", ")<<<1>>>()"), ("namespace {", "}")]
    {
        sources.push(open.repeat(count) + &close.repeat(count));
    }
    sources.push(format!("__global__ void k({}) {{}}", "a<b,".repeat(count)));
    sources.push(format!("__global__ void {}() {{{}}}", "k".repeat(count), "__func__;".repeat(count)));
    for source in sources {
        match rewrite(source.as_bytes()) {
            Ok(output) => assert!(output.len() < 300 * source.len()),
            Err(error) => assert!(error.to_string().starts_with("<input>:")),
        }
    }
}

#[test]
fn a_raw_string_that_is_moved_keeps_the_lines_and_its_value() {
    let source = "void f() { pick(R\"x(a\nb)x\")<<<1, 1>>>(); }\n";
    let rewritten = String::from_utf8(rewrite(source.as_bytes()).unwrap()).unwrap();
    assert_eq!(rewritten.lines().count(), 2);
    assert!(rewritten.contains(r#"pick(R"x(a)x" "\n" R"x(b)x")"#), "{rewritten}");
}
