//! A library that launches while it is being loaded, and so under the loader's lock, as a C++ one's statics can.

#[link(name = "cuda")]
unsafe extern "C" {
    safe fn cuLaunchKernelEx(config: &[usize; 5], f: usize, _: usize, _: usize) -> i32;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    for _ in 0..3 {
        assert_eq!(cuLaunchKernelEx(&[1, 1, 1, 0, 0], 1000, 0, 0), 0);
        // The gate's own thread sees the kernel end meanwhile.
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
}
