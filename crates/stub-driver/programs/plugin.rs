//! A library that allocates and launches while it is being loaded, and so under the loader's lock, as a C++ one's statics can.

#[link(name = "cuda")]
unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
    safe fn cuCtxSetCurrent(context: usize) -> i32;
    safe fn cuMemAlloc_v2(address: &mut usize, bytes: usize) -> i32;
    safe fn stubKernel(micros: usize) -> usize;
    safe fn cuLaunchKernelEx(config: &[u64; 7], f: usize, parameters: &[&[u64; 7]; 1], _: usize) -> i32;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    let mut context = 0;
    assert_eq!([cuInit(0), cuDevicePrimaryCtxRetain(&mut context, 0), cuCtxSetCurrent(context)], [0; 3]);
    println!("the library's allocation of 2 GiB gave {}", cuMemAlloc_v2(&mut 0, 2 << 30));
    // One block of one thread on the legacy stream.
    let config = [1 << 32 | 1, 1 << 32 | 1, 1 << 32 | 1, 0, 0, 0, 0];
    for _ in 0..3 {
        assert_eq!(cuLaunchKernelEx(&config, stubKernel(1000), &[&config], 0), 0);
        // The gate's own thread sees the kernel end meanwhile.
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
}
