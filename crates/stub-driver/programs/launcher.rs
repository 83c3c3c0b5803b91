//! A CUDA program for the stub driver. It does so many `jobs`, or works until it is killed, and exits once its input has ended.
//!
//! | argument | meaning |
//! | --- | --- |
//! | `route=R` | how it launches; see [`launcher`] |
//! | `kernel=US`, `kernels=N` | a job |
//! | `steps=N` | so many kernels of 1 us, each with a wait, begin each job |
//! | `script=S,..` | more that begins each job: `kUS` launches, `hUS` sleeps, `cUS` computes on the host, `w` waits; `iB`, `oB`, `dB` and `fB` copy bytes in, copy them out, copy them within the card and fill them; `IB` and `OB` copy in and out, blocking; `uB` and `vB` copy in and out by address alone, `PB` copies two rows of B in, blocking, `FN` fills N words, and `bB` is a batch of two copies |
//! | `period=MS` | between jobs; none by default |
//! | `cue=N` | it begins after so many lines of input |
//! | `lull=MS` | between the launch that fails at its start and its first job |
//! | `hold=MIB` | of the shared card, so that it can be suspended |
//! | `threads=N` | each works by itself, on a stream of its own unless `streams=1` |
//! | `devices=N` | the threads take so many devices in turn |
//! | `pause=MS` | it declares its jobs, and idles for so long in the middle of each |
//! | `wait=W` | `stream`, `copy` or `never`: how it waits for each job, if not on the context |
//! | `first=plug` | it loads a library that uses the card, before any call of its own |
//! | `act=A` | `fork`, `reset`, `detach`, `plug`, `spin`, `exit`, `manage`, `variable`, `export`, `import` or `spill`: what it does after each job |

use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::thread::sleep;
use std::time::{Duration, Instant};

#[path = "../../live/src/client/job.rs"]
mod job;

type Launch = extern "C" fn(usize, u32, u32, u32, u32, u32, u32, u32, usize, usize, usize) -> i32;
/// A `CUlaunchConfig` with no attributes.
#[repr(C)]
struct Config([u32; 7], usize, [usize; 2]);

#[repr(C)]
struct IpcHandle([u64; 8]);

/// The grid, the block and the shared memory of every launch.
static SHAPE: [u32; 7] = [132, 2, 3, 32, 4, 1, 64];
static PARAMETERS: [&[u32; 7]; 1] = [&SHAPE];

type Find = extern "C" fn(*const c_char, &mut usize, i32, u64, usize) -> i32;

#[link(name = "cuda")]
unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuLaunchKernel(
        f: usize,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        stream: usize,
        _: usize,
        _: usize,
    ) -> i32;
    safe fn cuLaunchCooperativeKernel(
        f: usize,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        stream: usize,
        _: usize,
    ) -> i32;
    safe fn cuLaunchKernelEx(config: &Config, f: usize, _: usize, _: usize) -> i32;
    safe fn cuStreamBeginCapture_v2(stream: usize, mode: i32) -> i32;
    safe fn cuStreamEndCapture(stream: usize, graph: &mut usize) -> i32;
    safe fn cuGraphInstantiateWithFlags(executable: &mut usize, graph: usize, flags: u64) -> i32;
    safe fn cuGraphLaunch(executable: usize, stream: usize) -> i32;
    safe fn cuStreamBeginRecaptureToGraph(stream: usize) -> i32;
    safe fn cuGraphGetNodes(graph: usize, nodes: &mut usize, count: &mut usize) -> i32;
    safe fn cuGraphDestroy(graph: usize) -> i32;
    safe fn cuGraphExecDestroy(executable: usize) -> i32;
    safe fn cuGraphExecUpdate_v2(executable: usize, graph: usize, result: usize) -> i32;
    safe fn cuGraphExecKernelNodeSetParams_v2(executable: usize, node: usize, to: &[usize; 8]) -> i32;
    safe fn cuDeviceGetDevResource(device: i32, resource: &mut [u32; 36], kind: u32) -> i32;
    safe fn cuDevResourceGenerateDesc(description: &mut usize, resource: &[u32; 36], count: u32) -> i32;
    safe fn cuGreenCtxCreate(context: &mut usize, description: usize, device: i32, flags: u32) -> i32;
    safe fn cuGreenCtxStreamCreate(stream: &mut usize, context: usize, flags: u32, priority: i32) -> i32;
    safe fn cuMemAllocManaged(address: &mut usize, bytes: usize, flags: u32) -> i32;
    safe fn cuIpcGetMemHandle(handle: &mut IpcHandle, address: usize) -> i32;
    safe fn cuIpcOpenMemHandle_v2(address: &mut usize, handle: IpcHandle, flags: u32) -> i32;
    safe fn stubCalls() -> u64;
    safe fn stubKernel(micros: usize) -> usize;
    safe fn stubHold(mib: usize) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
    safe fn cuCtxSetCurrent(context: usize) -> i32;
    safe fn cuStreamCreateWithPriority(stream: &mut usize, flags: u32, priority: i32) -> i32;
    safe fn cuMemAlloc_v2(address: &mut usize, bytes: usize) -> i32;
    safe fn cuMemcpyDtoH_v2(to: &mut u8, from: usize, bytes: usize) -> i32;
    safe fn cuMemcpyHtoD_v2(to: usize, from: &u8, bytes: usize) -> i32;
    safe fn cuMemcpyHtoDAsync_v2(to: usize, from: &u8, bytes: usize, stream: usize) -> i32;
    safe fn cuMemcpyDtoHAsync_v2(to: &mut u8, from: usize, bytes: usize, stream: usize) -> i32;
    safe fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) -> i32;
    safe fn cuMemsetD8Async(to: usize, byte: u8, bytes: usize, stream: usize) -> i32;
    safe fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: usize) -> i32;
    safe fn cuMemcpy2D_v2(copy: &[usize; 16]) -> i32;
    safe fn cuMemcpyBatchAsync_v2(to: &[usize; 2], from: &[usize; 2], sizes: &[usize; 2], count: usize, _: usize, _: usize, _: usize, stream: usize) -> i32;
    safe fn cuMemsetD32_v2(to: usize, word: u32, count: usize) -> i32;
    safe fn cuLibraryGetManaged(address: &mut usize, bytes: usize, library: usize, name: *const c_char) -> i32;
    safe fn cuStreamSynchronize(stream: usize) -> i32;
    safe fn cuStreamQuery(stream: usize) -> i32;
    safe fn cuCtxDetach(context: usize) -> i32;
    safe fn cuCtxSynchronize() -> i32;
    safe fn cuDevicePrimaryCtxReset_v2(device: i32) -> i32;
}

unsafe extern "C" {
    safe fn dlopen(file: *const c_char, flags: i32) -> usize;
    safe fn dlsym(handle: usize, name: *const c_char) -> usize;
    safe fn clock_gettime(clock: i32, time: &mut [usize; 2]) -> i32;
    safe fn fork() -> i32;
    safe fn wait(status: &mut i32) -> i32;
}

fn word(name: &str) -> String {
    std::env::args()
        .find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        .unwrap_or_default()
}

fn number(name: &str, default: usize) -> usize {
    word(name).parse().unwrap_or(default)
}

fn launch(function: Launch, micros: usize, stream: usize) -> i32 {
    let [gx, gy, gz, bx, by, bz, shared] = SHAPE;
    function(stubKernel(micros), gx, gy, gz, bx, by, bz, shared, stream, parameters(), 0)
}

fn parameters() -> usize {
    PARAMETERS.as_ptr() as usize
}

fn new_stream() -> usize {
    let mut stream = 0;
    assert_eq!(cuStreamCreateWithPriority(&mut stream, 1, 0), 0);
    stream
}

fn green_stream() -> usize {
    let (mut resource, mut description, mut context, mut stream) = ([0; 36], 0, 0, 0);
    cuDeviceGetDevResource(0, &mut resource, 1);
    cuDevResourceGenerateDesc(&mut description, &resource, 1);
    cuGreenCtxCreate(&mut context, description, 0, 1);
    assert_eq!(cuGreenCtxStreamCreate(&mut stream, context, 1, 0), 0);
    stream
}

/// A graph of so many kernels of `micros`.
fn capture(kernels: usize, micros: usize) -> usize {
    let (mut graph, stream) = (0, new_stream());
    match word("route").as_str() {
        "recapture" => cuStreamBeginRecaptureToGraph(stream),
        _ => cuStreamBeginCapture_v2(stream, 0),
    };
    (0..kernels).for_each(|_| assert_eq!(launch(cuLaunchKernel, micros, stream), 0));
    // The gate's own thread looks at the work in flight meanwhile.
    sleep(Duration::from_millis(20));
    cuStreamEndCapture(stream, &mut graph);
    graph
}

/// Launches a graph of 20 kernels of `micros` three times, changes it, and launches it three times more.
fn change_a_graph(how: &str, micros: usize) -> i32 {
    let (graph, mut executable, mut node) = (capture(20, micros), 0, 0);
    cuGraphInstantiateWithFlags(&mut executable, graph, 0);
    cuGraphGetNodes(graph, &mut node, &mut 1);
    let run = || (0..3).for_each(|_| assert_eq!([cuGraphLaunch(executable, 0), cuCtxSynchronize()], [0, 0]));
    let set = || assert_eq!(cuGraphExecKernelNodeSetParams_v2(executable, node, &[stubKernel(1); 8]), 0);
    match how {
        "set-first" => set(),
        "update" => _ = cuGraphDestroy(graph),
        _ => {}
    }
    run();
    match how {
        "update" => assert_eq!(cuGraphExecUpdate_v2(executable, capture(20, micros * 2), 0), 0),
        _ => set(),
    }
    run();
    cuGraphExecDestroy(executable)
}

/// Launches one kernel, or one graph of three.
fn launcher(stream: usize) -> Box<dyn Fn() -> i32> {
    let (micros, driver) = (number("kernel", 1000), dlopen(c"libcuda.so.1".as_ptr(), 1));
    // As the CUDA runtime does, it first asks `cuGetProcAddress` for itself.
    let by_address = |flags| {
        let find = |finder: usize, name: &CStr| {
            let mut found = 0;
            assert_eq!(
                unsafe { transmute::<usize, Find>(finder) }(name.as_ptr(), &mut found, 12040, flags, 0),
                0
            );
            found
        };
        find(find(dlsym(driver, c"cuGetProcAddress_v2".as_ptr()), c"cuGetProcAddress"), c"cuLaunchKernel")
    };
    let address = match word("route").as_str() {
        "extended" => {
            let config = Config(SHAPE, stream, [0; 2]);
            return Box::new(move || cuLaunchKernelEx(&config, stubKernel(micros), parameters(), 0));
        }
        "cooperative" => {
            let ([gx, gy, gz, bx, by, bz, shared], f) = (SHAPE, stubKernel(micros));
            return Box::new(move || cuLaunchCooperativeKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters()));
        }
        how @ ("update" | "set" | "set-first") => {
            let how = how.to_owned();
            return Box::new(move || change_a_graph(&how, micros));
        }
        "green" => {
            let stream = green_stream();
            return Box::new(move || launch(cuLaunchKernel, micros, stream));
        }
        "graph" | "recapture" => {
            let mut executable = 0;
            (0..9).for_each(|_| assert_eq!(launch(cuLaunchKernel, micros, stream), 0));
            cuGraphInstantiateWithFlags(&mut executable, capture(3, micros), 0);
            return Box::new(move || cuGraphLaunch(executable, stream));
        }
        "dlsym" => dlsym(driver, c"cuLaunchKernel".as_ptr()),
        "dlsym-per-thread" => dlsym(driver, c"cuLaunchKernel_ptsz".as_ptr()),
        "default" => dlsym(0, c"cuLaunchKernel".as_ptr()),
        "next" => dlsym(usize::MAX, c"cuLaunchKernel".as_ptr()),
        "address" => by_address(0),
        "address-per-thread" => by_address(2),
        _ => cuLaunchKernel as *const () as usize,
    };
    Box::new(move || launch(unsafe { transmute::<usize, Launch>(address) }, micros, stream))
}

/// Keeps a core for so long, however busy the host is.
fn compute(micros: usize) -> i32 {
    const THREAD_TIME: i32 = 3;
    let used = || {
        let mut time = [0; 2];
        clock_gettime(THREAD_TIME, &mut time);
        time[0] * 1_000_000 + time[1] / 1000
    };
    let end = used() + micros;
    while used() < end {}
    0
}

/// The steps of `script`.
fn script(stream: usize) -> impl FnMut() {
    const MOST_BYTES: usize = 1 << 16;
    let (script, mut host, mut card) = (word("script"), vec![0; MOST_BYTES], 0);
    assert!(script.is_empty() || cuMemAlloc_v2(&mut card, MOST_BYTES) == 0);
    move || {
        for (step, amount) in script.split_terminator(',').map(|it| (&it[..1], it[1..].parse().unwrap_or(0))) {
            assert!(amount <= MOST_BYTES);
            let code = match step {
                "k" => launch(cuLaunchKernel, amount, stream),
                "w" => cuStreamSynchronize(stream),
                "i" => cuMemcpyHtoDAsync_v2(card, &host[0], amount, stream),
                "o" => cuMemcpyDtoHAsync_v2(&mut host[0], card, amount, stream),
                "d" => cuMemcpyDtoDAsync_v2(card, card, amount, stream),
                "f" => cuMemsetD8Async(card, 0, amount, stream),
                "I" => cuMemcpyHtoD_v2(card, &host[0], amount),
                "O" => cuMemcpyDtoH_v2(&mut host[0], card, amount),
                "u" => cuMemcpyAsync(card, host.as_ptr() as usize, amount, stream),
                "v" => cuMemcpyAsync(host.as_mut_ptr() as usize, card, amount, stream),
                "P" => cuMemcpy2D_v2(&[0, 0, 1, host.as_ptr() as usize, 0, 0, amount, 0, 0, 4, 0, card, 0, amount, amount, 2]),
                "F" => cuMemsetD32_v2(card, 0, amount),
                "b" => cuMemcpyBatchAsync_v2(&[card; 2], &[host.as_ptr() as usize; 2], &[amount; 2], 2, 0, 0, 0, stream),
                "c" => compute(amount),
                _ => {
                    sleep(Duration::from_micros(amount as u64));
                    0
                }
            };
            assert_eq!(code, 0, "{step}");
        }
    }
}

fn work(stream: usize) {
    let (launch_one, start, kernels) = (launcher(stream), Instant::now(), number("kernels", 10));
    let [period, pause] = ["period", "pause"].map(|name| Duration::from_millis(number(name, 0) as u64));
    let (action, wait) = (word("act"), word("wait"));
    let (mut result, mut script) = (0, script(stream));
    assert!(wait != "copy" || cuMemAlloc_v2(&mut result, 1) == 0);
    for index in 0..number("jobs", usize::MAX) {
        sleep((period * index as u32).saturating_sub(start.elapsed()));
        let declared = (!pause.is_zero()).then(job::job);
        script();
        for _ in 0..number("steps", 0) {
            assert_eq!([launch(cuLaunchKernel, 1, stream), cuCtxSynchronize()], [0, 0]);
        }
        for kernel in 0..kernels {
            assert_eq!(launch_one(), 0);
            if kernel == kernels / 2 && declared.is_some() {
                cuCtxSynchronize();
                sleep(pause);
            }
        }
        drop(declared);
        act(&action, &launch_one);
        match wait.as_str() {
            "stream" => assert_eq!(cuStreamSynchronize(stream), 0),
            "copy" => assert_eq!(cuMemcpyDtoH_v2(&mut 0, result, 1), 0),
            "never" => {}
            _ => assert_eq!(cuCtxSynchronize(), 0),
        }
    }
}

/// Copies 20 MiB to the card and back, with other bytes each time, for ever.
fn spill() {
    const BYTES: usize = 20 << 20;
    let (mut card, mut there, mut back) = (0, vec![0; BYTES], vec![0; BYTES]);
    assert_eq!(cuMemAlloc_v2(&mut card, BYTES), 0);
    let samples = || (0..BYTES).step_by(1 << 20).chain([BYTES - 1]);
    for round in 0_usize.. {
        samples().for_each(|at| there[at] = ((at >> 20) + round) as u8);
        assert_eq!(cuMemcpyHtoDAsync_v2(card, &there[0], BYTES, 0), 0);
        assert_eq!([cuMemcpyDtoHAsync_v2(&mut back[0], card, BYTES, 0), cuCtxSynchronize()], [0; 2]);
        assert!(samples().all(|at| there[at] == back[at]));
    }
}

fn act(action: &str, launch_one: &dyn Fn() -> i32) {
    match action {
        "fork" if fork() == 0 => std::process::exit(launch_one()),
        "fork" => {
            let mut status = 1;
            assert!(wait(&mut status) > 0 && status == 0);
        }
        "reset" => assert_eq!(cuDevicePrimaryCtxReset_v2(0), 0),
        // It waits in a way that the gate cannot see.
        "exit" => {
            while cuStreamQuery(0) != 0 {}
            std::process::exit(0)
        }
        "detach" => assert_eq!(cuCtxDetach(1), 0),
        "manage" => assert_eq!(cuMemAllocManaged(&mut 0, 1, 1), 0),
        "variable" => assert_eq!(cuLibraryGetManaged(&mut 0, 0, 1, c"x".as_ptr()), 0),
        "export" => assert_eq!(cuIpcGetMemHandle(&mut IpcHandle([0; 8]), 7), 0),
        "import" => {
            let mut address = 0;
            assert_eq!((cuIpcOpenMemHandle_v2(&mut address, IpcHandle([7; 8]), 1), address), (0, 7));
        }
        "spill" => spill(),
        "plug" => assert_ne!(dlopen(c"libplugin.so".as_ptr(), 1), 0),
        // The kernel on a new stream ends the first, though it is launched behind much that cannot move.
        "spin" => {
            assert_eq!(launch(cuLaunchKernel, 999_999_999, 0), 0);
            (0..4).for_each(|_| assert_eq!(launch_one(), 0));
            assert_eq!(launch(cuLaunchKernel, 10, new_stream()), 0);
        }
        _ => {}
    }
}

fn main() {
    let mut context = 0;
    act(&word("first"), &|| 0);
    assert!(word("hold").is_empty() || stubHold(number("hold", 0)) == 0);
    assert_eq!([cuInit(0), cuDevicePrimaryCtxRetain(&mut context, 0), cuCtxSetCurrent(context)], [0; 3]);
    println!("started {}", std::process::id());
    std::io::stdin().lines().take(number("cue", 0)).for_each(drop);
    assert_eq!(cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0), 400, "the driver's errors come through");
    sleep(Duration::from_millis(number("lull", 0) as u64));
    std::thread::scope(|scope| {
        for thread in 0..number("threads", 1) {
            scope.spawn(move || {
                let (mut context, device) = (context, thread % number("devices", 1));
                assert!(device == 0 || cuDevicePrimaryCtxRetain(&mut context, device as i32) == 0);
                cuCtxSetCurrent(context);
                work(if thread < number("devices", 1) || word("streams") == "1" { 0 } else { new_stream() })
            });
        }
    });
    println!("finished after {} calls", stubCalls());
    std::io::stdin().lines().for_each(drop);
}
