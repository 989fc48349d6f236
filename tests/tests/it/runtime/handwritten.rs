//! Devices, queues and graphs, with handwritten kernels.

use std::thread;

use kdsl_runtime::*;

use super::{add, add_kernel, devices, message, nvrtc, open, try_add};

#[test]
fn everything_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Device, Queue, Tensor, Handwritten, Recording, Graph)>();
    shared::<(Cache, Blas, TuningStore, Error)>();

    for device in devices() {
        let counter = device.zeros(DType::F32, &[64]).unwrap();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..50).for_each(|_| add(&device.queue(), 1, &counter, &counter).unwrap());
                    try_add(&device.fork(), 1).unwrap();
                });
            }
        });
        assert_eq!(counter.to_vec::<f32>().unwrap(), [200.0; 64]);
    }
}

#[test]
fn a_graph_runs_only_when_launched_and_keeps_its_tensors() {
    for device in devices() {
        let (queue, total) = (device.queue(), device.zeros(DType::F32, &[2]).unwrap());
        let graph = queue.capture(|queue| {
            let workspace = queue.zeros(DType::F32, &[2])?;
            add(queue, 1, &total, &workspace)?;
            add(queue, 2, &workspace, &total)
        });
        let graph = graph.unwrap();
        assert_eq!(total.to_vec::<f32>().unwrap(), [0.0; 2]);
        (0..2).for_each(|_| graph.launch(&queue).unwrap());
        assert_eq!(total.to_vec::<f32>().unwrap(), [6.0; 2]);
        graph.split().unwrap()[0].1.launch(&queue).unwrap();
        assert_eq!(total.to_vec::<f32>().unwrap(), [6.0; 2]);
        graph.split().unwrap()[1].1.launch(&queue).unwrap();
        assert_eq!(total.to_vec::<f32>().unwrap(), [9.0; 2]);
        assert!(message(graph.launch(&Device::cpu().unwrap().queue())).contains("belongs to"));
    }
}

#[test]
fn outside_memory_is_used_in_place() {
    let device = Device::cpu().unwrap();
    let mut values = [1f32, 2.0];
    let address = values.as_mut_ptr() as u64;
    // SAFETY: `values` outlives the tensors, and isn't touched during the launch.
    let wrap = |address| unsafe { Tensor::from_raw(&device, address, DType::F32, &[2], &[1]) };
    add(&device.queue(), 1, &wrap(address).unwrap(), &wrap(address).unwrap()).unwrap();
    assert!(message(wrap(address + 1)).contains("not aligned"));
    assert!(message(wrap(0)).contains("not the address"));
    assert_eq!(values, [2.0, 3.0]);
}

#[test]
fn a_launch_past_a_limit_or_on_the_wrong_device_is_refused() {
    let (cpu, sim) = (Device::cpu().unwrap(), Device::sim(Target::Cuda(80)).unwrap());
    let x = cpu.zeros(DType::F32, &[1]).unwrap();
    assert!(message(add(&sim.queue(), 1, &x, &x)).contains("`x` belongs to cpu"));
    // SAFETY: any launch is safe on the simulator.
    let launch =
        |cuda, grid| message(unsafe { sim.queue().launch_raw(&add_kernel(cuda, 1), grid, &[]) });
    assert!(launch(false, Grid::new(1, 1)).contains("doesn't run on sm_80"));
    assert!(launch(true, Grid::new(1, 1025)).contains("1024 in all"));
    assert!(launch(true, Grid::new(0, 1)).contains("must not be 0"));
    assert!(launch(true, Grid::new(1, 1).shared_bytes(1 << 20)).contains("limit of 166912"));
    assert!(launch(true, Grid::new(2, 1).cluster([2, 1, 1])).contains("need sm_90"));
}

#[test]
fn a_device_that_is_named_never_falls_back() {
    let open = |kind, target, threads| {
        let mut options = DeviceOptions::new(kind);
        (options.target, options.threads) = (target, threads);
        Device::open(&options)
    };
    assert!(matches!(Device::cuda(4096), Err(Error::Unavailable(_))));
    assert!(
        message(open(DeviceKind::Cpu, Some(Target::Cuda(90)), None)).contains("`cuda` or `sim`")
    );
    assert!(message(open(DeviceKind::Cpu, None, Some(0))).contains("from 1 to 1024"));
    assert!(message("gpu".parse::<DeviceKind>()).contains("cuda:N"));
    let wide = open(DeviceKind::Auto, Some(Target::Cpu(Isa::Avx512)), None);
    assert_eq!(wide.is_ok(), host_isa() == Isa::Avx512);
    try_add(&open(DeviceKind::Auto, Some(Target::Cpu(Isa::Generic)), Some(3)).unwrap(), 1).unwrap();
}

#[test]
fn a_compile_error_shows_the_file_and_line() {
    for device in devices() {
        let language = if device.target().is_cuda() { Language::Cuda } else { Language::C };
        let launch = |kernel| {
            // SAFETY: neither kernel loads.
            message(unsafe { device.queue().launch_raw(&kernel, Grid::new(1, 1), &[]) })
        };
        let error = launch(Handwritten::from_file(language, "\nint x = oops;", "f", "mine.txt"));
        assert!(error.contains("mine.txt:2") || error.contains("mine.txt(2)"), "{error}");
        let good = add_kernel(device.target().is_cuda(), 1);
        assert!(launch(Handwritten::new(language, good.source(), "misspelt")).contains("misspelt"));
    }
}

#[test]
fn the_simulator_counts_and_names_a_fault() {
    nvrtc();
    let sim = open(DeviceKind::Sim, Cache::from_env());
    try_add(&sim, 1).unwrap();
    let (launches, counters) = sim.take_counters().unwrap();
    assert_eq!((launches, counters.global_load_bytes), (1, 12));
    assert_eq!(sim.take_counters().unwrap().0, 0);

    let (x, y) = (sim.zeros(DType::F32, &[3]).unwrap(), sim.zeros(DType::F32, &[4]).unwrap());
    let error = message(add(&sim.queue(), 1, &x, &y));
    assert!(
        ["out-of-bounds", "`x`", " add.cu:2"].iter().all(|part| error.contains(part)),
        "{error}"
    );
    let unwritten = sim.poisoned(DType::F32, &[4]).unwrap();
    assert!(message(add(&sim.queue(), 1, &unwritten, &y)).starts_with("uninitialized"));
}

#[test]
fn resources_come_from_the_compiler() {
    nvrtc();
    let source = r#"
        extern "C" __global__ void tiled(float *x) {
            __shared__ float tile[64];
            tile[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = tile[63 - threadIdx.x];
        }
        extern "C" __global__ void __launch_bounds__(1024, 2) spilling(volatile float *x) {
            float held[64];
            for (int i = 0; i < 64; i++) held[i] = x[i];
            for (int i = 0; i < 64; i++) x[i] = held[63 - i];
        }"#;
    let [tiled, spilling] = ["tiled", "spilling"].map(|entry| {
        let (kernel, target) = (Handwritten::new(Language::Cuda, source, entry), Target::Cuda(90));
        let grid = Grid::new(1, 64).shared_bytes(1000);
        // SAFETY: it is only recorded.
        let recording =
            Recording::of(target, |queue| unsafe { queue.launch_raw(&kernel, grid, &[]) });
        Cache::from_env()
            .resources(recording.unwrap().launches().next().unwrap(), target)
            .unwrap()
            .unwrap()
    });
    assert_eq!((tiled.shared_bytes, tiled.spill_bytes), (1256, 0));
    assert_eq!((spilling.shared_bytes, spilling.registers), (1000, 32));
    assert!(spilling.spill_bytes > 100, "{spilling:?}");
}

#[test]
fn either_compiler_makes_a_cubin_of_a_template() {
    let source = "template <int N> __global__ void k(float *y) {
        __shared__ float tile[N]; tile[threadIdx.x] = *y; __syncthreads(); *y = tile[0]; }";
    let (target, mut project) = (Target::Cuda(90), Project::new("."));
    project.announce = Some(|notice| eprintln!("{notice}"));
    nvrtc();
    for host_code in ["", "void run() { k<1><<<1, 1>>>(nullptr); }"] {
        let kernel = Handwritten::new(Language::Cuda, format!("{source}{host_code}"), "k<48>");
        let kernel = kernel.in_project(project.clone()).unwrap();
        // SAFETY: it is only recorded.
        let recording = Recording::of(target, |queue| unsafe {
            queue.launch_raw(&kernel, Grid::new(1, 48), &[])
        });
        let resources =
            Cache::disabled().resources(recording.unwrap().launches().next().unwrap(), target);
        assert_eq!(resources.unwrap().unwrap().shared_bytes, 192, "{host_code}");
    }
}
