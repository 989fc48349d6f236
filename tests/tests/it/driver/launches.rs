//! Memory, launches, several threads and cards, and failures.

use std::thread;

use cudarc::driver::{result, sys::CUresult::*};
use kdsl_runtime::{
    Cache, DType, Device, DeviceKind, DeviceOptions, Error, Grid, Handwritten, Language, RawArg,
    Recording, Target, Tensor, Tunables, Tuner,
};

use super::{Engine, add, count, fail_next, kernel, launch, open, read, warm, with_driver};

#[test]
fn copies_wait_for_launches_and_launches_for_copies() {
    with_driver("100", 0, || {
        let device = open(0);
        let x = device.upload(&[2, 3], &[0, 1, 2, 3, 4, 5]).unwrap();
        add(&device.queue(), &x, 10).unwrap();
        let copy = x.duplicate().unwrap();
        let column = x.select(1, 1).unwrap();
        column.write(&[-1, -4]).unwrap();
        add(&device.queue(), &x, 100).unwrap();
        assert_eq!(read(&x), [110, 99, 112, 113, 96, 115]);
        assert_eq!((read(&column), read(&copy)), (vec![99, 96], vec![10, 11, 12, 13, 14, 15]));
        assert!(read(&device.zeros(DType::I32, &[0]).unwrap()).is_empty());
    });
}

#[test]
fn a_tensor_and_a_module_outlive_the_launches_that_use_them() {
    with_driver("100", 0, || {
        let (engine, device) = (Engine::new(), open(0));
        add(&engine.queue(&device), &device.upload(&[1], &[1]).unwrap(), 1).unwrap();
        device.synchronize().unwrap();
    });
}

#[test]
fn an_engine_brings_its_own_pointer_and_stream() {
    with_driver("100", 0, || {
        let (engine, device) = (Engine::new(), open(0));
        let mut values = [1, 2, 3];
        // SAFETY: the allocation holds the values, and is freed after its last use.
        unsafe {
            let address = result::malloc_sync(12).unwrap();
            result::memcpy_htod_async(address, &values, engine.0).unwrap();
            let x = Tensor::from_raw(&device, address, DType::I32, &[3], &[1]).unwrap();
            add(&engine.queue(&device), &x, 5).unwrap();
            drop(x);
            // Only work on the engine's own stream is done by now.
            result::memcpy_dtoh_async(&mut values, address, engine.0).unwrap();
            result::free_sync(address).unwrap();
        }
        assert_eq!((values, count("cuMemAlloc_v2")), ([6, 7, 8], 1));
    });
}

#[test]
fn shared_memory_past_48_kb_is_opted_in_to() {
    with_driver("100", 0, || {
        let device = open(0);
        let x = device.zeros(DType::I32, &[1]).unwrap();
        let body = "extern __shared__ volatile int more[]; __shared__ volatile int some[256];
            more[by] = 3; some[t] = 4; x[0] = more[by] + some[t];";
        let run = |bytes: usize| {
            launch(
                &device.queue(),
                &kernel(body),
                Grid::new(1, 1).shared_bytes(bytes),
                &x,
                bytes as i32 / 4 - 1,
            )
        };
        run(226 << 10).unwrap();
        assert_eq!(read(&x), [7]);
        assert!(run((226 << 10) + 4).unwrap_err().is_limit());
    });
}

#[test]
fn clusters_and_dependent_launches_reach_the_driver() {
    with_driver("100", 0, || {
        let device = open(0);
        let (queue, x) = (device.queue(), device.zeros(DType::I32, &[1]).unwrap());
        let ranks = kernel(
            r#"int rank; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
            asm volatile("griddepcontrol.wait;" ::: "memory"); atomicAdd(x, rank);"#,
        );
        add(&queue, &x, 1000).unwrap();
        launch(&queue, &ranks, Grid::new(32, 1).cluster([16, 1, 1]).dependent(true), &x, 0)
            .unwrap();
        assert_eq!((read(&x), count("clustered"), count("dependent")), (vec![1240], 1, 1));
    });
}

#[test]
fn wrong_arguments_never_reach_the_driver() {
    with_driver("100", 0, || {
        let device = open(0);
        let x = device.zeros(DType::I32, &[1]).unwrap();
        for args in [&[RawArg::Out("x", &x)][..], &[RawArg::I32(1), RawArg::Out("x", &x)]] {
            // SAFETY: the stand-in runs kernels on the simulator.
            let error = unsafe { device.queue().launch_raw(&kernel(""), Grid::new(1, 1), args) }
                .unwrap_err();
            assert!(
                matches!(&error, Error::Invalid(text) if text.contains("[8, 4] bytes")),
                "{error}"
            );
        }
        assert_eq!(count("cuLaunchKernelEx"), 0);
    });
}

#[test]
fn threads_share_one_device_and_one_module() {
    with_driver("100", 0, || {
        let device = &open(0);
        thread::scope(|scope| {
            for by in 1..=4 {
                scope.spawn(move || {
                    let (queue, x) = (device.queue(), device.zeros(DType::I32, &[2]).unwrap());
                    for _ in 0..20 {
                        queue.capture(|queue| add(queue, &x, by)).unwrap().launch(&queue).unwrap();
                        add(&queue, &x.duplicate().unwrap(), by).unwrap();
                    }
                    assert_eq!(read(&x), [20 * by; 2]);
                    assert_eq!(result::ctx::get_current(), Ok(None));
                });
            }
        });
        assert_eq!(count("cuModuleLoadData"), 1);
    });
}

#[test]
fn two_cards_keep_their_tensors_and_the_callers_context() {
    with_driver("100,100", 0, || {
        let (_engine, devices) = (Engine::new(), [open(0), open(1)]);
        let context = result::ctx::get_current();
        let tensors = devices.each_ref().map(|device| device.upload(&[1], &[1]).unwrap());
        add(&devices[0].queue(), &tensors[0], 1).unwrap();
        add(&devices[1].queue(), &tensors[1], 2).unwrap();
        assert!(matches!(add(&devices[0].queue(), &tensors[1], 4), Err(Error::Invalid(_))));
        assert_eq!(tensors.each_ref().map(read), [[2], [3]]);
        assert_eq!(result::ctx::get_current(), context);
        assert!(matches!(Device::cuda(2), Err(Error::Unavailable(_))));
    });
}

#[test]
fn a_cubin_that_was_built_with_no_card_is_served_from_the_cache() {
    with_driver("90", 0, || {
        let (folder, target) = (tempfile::tempdir().unwrap(), Target::Cuda(90));
        let recording =
            Recording::of(target, |queue| add(queue, &queue.zeros(DType::I32, &[1])?, 1)).unwrap();
        warm(&Cache::at(folder.path()), &recording);

        let mut options = DeviceOptions::new(DeviceKind::Auto);
        options.cache = Some(Cache::at(folder.path()));
        let device = Device::open(&options).unwrap();
        let x = device.upload(&[1], &[4]).unwrap();
        add(&device.queue(), &x, 1).unwrap();
        assert_eq!(
            (read(&x), device.info().kind, device.cache().compiles().built),
            (vec![5], "cuda", 0)
        );
    });
}

#[test]
fn a_failed_call_is_an_error_that_leaks_nothing_and_can_be_tried_again() {
    with_driver("100", 0, || {
        let calls = [
            "cuMemAlloc_v2",
            "cuMemsetD8Async",
            "cuMemcpyHtoDAsync_v2",
            "cuModuleLoadData",
            "cuModuleGetFunction",
            "cuFuncGetAttribute",
            "cuLaunchKernelEx",
            "cuStreamCreate",
            "cuStreamBeginCapture_v2",
            "cuGraphInstantiateWithFlags",
            "cuGraphLaunch",
            "cuMemcpyDtoHAsync_v2",
        ];
        for call in calls {
            let device = open(0);
            let attempt = || {
                let (queue, x) = (device.queue(), device.upload(&[1], &[1])?);
                queue.capture(|queue| add(queue, &x, 1))?.launch(&queue)?;
                x.to_vec::<i32>()
            };
            fail_next(call, CUDA_ERROR_OUT_OF_MEMORY);
            assert!(matches!(attempt(), Err(Error::OutOfMemory(_))), "{call}");
            assert_eq!(attempt().unwrap(), [2], "{call}");
        }
        let (device, half) = (open(0), 600 << 20);
        assert!(matches!(device.zeros(DType::U8, &[2 * half]), Err(Error::OutOfMemory(_))));
        let x = device.zeros(DType::I32, &[1]).unwrap();
        fail_next("cuLaunchKernelEx", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
        assert!(add(&device.queue(), &x, 1).unwrap_err().is_limit());
    });
}

#[test]
fn a_kernel_that_faults_fails_every_later_call_and_no_drop() {
    with_driver("100", 1, || {
        let device = open(0);
        let x = device.zeros(DType::I32, &[1]).unwrap();
        launch(&device.queue(), &kernel("x[by] = 1;"), Grid::new(1, 1), &x, 1).unwrap();
        for error in [x.to_vec::<i32>().unwrap_err(), add(&device.queue(), &x, 1).unwrap_err()] {
            assert!(
                matches!(&error, Error::Driver(text) if text.contains("ILLEGAL_ADDRESS")),
                "{error}"
            );
        }
    });
}

#[test]
fn a_fault_names_only_the_kernels_that_may_have_been_running() {
    with_driver("100", 1, || {
        let device = open(0);
        let (queue, x) = (device.queue(), device.zeros(DType::I32, &[1]).unwrap());
        let source = "extern \"C\" __global__ void stray(int* x, int by) { x[by] = 1; }";
        let stray = Handwritten::new(Language::Cuda, source, "stray");
        let graph = queue.capture(|queue| launch(queue, &stray, Grid::new(1, 1), &x, 1)).unwrap();
        add(&queue, &x, 1).unwrap();
        assert_eq!(read(&x), [1]);
        graph.launch(&queue).unwrap();
        for error in [queue.synchronize(), add(&queue, &x, 1), device.synchronize()] {
            let error = error.unwrap_err().to_string();
            assert!(error.starts_with("`stray` faulted on the GPU"), "{error}");
        }
    });
}

#[test]
fn a_fault_ends_a_search_and_names_the_candidate() {
    with_driver("100", 1, || {
        let device = open(0);
        let x = device.zeros(DType::I32, &[2]).unwrap();
        let candidates = [1, 2, 0].map(|at: usize| Tunables::new().with("at", at));
        let plan = |queue: &_, config: &Tunables, _: &[Tensor], outputs: &[Tensor]| {
            let at = [1, 2, 0][candidates.iter().position(|other| other == config).unwrap()];
            launch(queue, &kernel("x[by] = 1;"), Grid::new(1, 1), &outputs[0], at)
        };
        let searched = Tuner::new(&device.queue()).run(&[], &[x], &candidates, plan, |_| Ok(()));
        let error = searched.unwrap_err().to_string();
        assert!(error.starts_with("with at=2: `k` faulted"), "{error}");
    });
}
