//! Graphs, the caller's own captures, and the timing path.

use cudarc::driver::{result, sys};
use kdsl_runtime::{DType, Error, Grid, Timer};

use super::{Engine, add, count, kernel, launch, open, read, with_driver};

#[test]
fn a_graph_compiles_before_its_capture_and_replays_without_launching() {
    with_driver("100", 0, || {
        let (engine, device) = (Engine::new(), open(0));
        let x = device.upload(&[1], &[1]).unwrap();
        let graph = device.queue().capture(|queue| {
            let _workspace = queue.zeros(DType::U8, &[64])?;
            add(queue, &x, 1)?;
            launch(queue, &kernel("x[t] *= by;"), Grid::new(1, 1), &x, 10)
        });
        let graph = graph.unwrap();
        assert_eq!(read(&x), [1]);
        (0..2).for_each(|_| graph.launch(&engine.queue(&device)).unwrap());
        assert_eq!((read(&x), count("cuLaunchKernelEx")), (vec![210], 2));
    });
}

#[test]
fn the_callers_capture_takes_warm_launches_and_graphs_and_survives_a_miss() {
    with_driver("100", 0, || {
        let (engine, device) = (Engine::new(), open(0));
        let (queue, x) = (engine.queue(&device), device.upload(&[1], &[0]).unwrap());
        let ours = queue.capture(|queue| add(queue, &x, 10)).unwrap();
        // SAFETY: each handle is made here, and destroyed after its last use.
        unsafe {
            result::stream::begin_capture(
                engine.0,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            )
            .unwrap();
            add(&queue, &x, 1).unwrap();
            let cold = launch(&queue, &kernel("x[t] -= by;"), Grid::new(1, 1), &x, 1);
            assert!(matches!(cold, Err(Error::Miss(_))));
            ours.launch(&queue).unwrap();
            let graph = result::stream::end_capture(engine.0).unwrap();
            let executable =
                result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0)).unwrap();
            (0..3).for_each(|_| result::graph::launch(executable, engine.0).unwrap());
            result::graph::exec_destroy(executable).and(result::graph::destroy(graph)).unwrap();
        }
        assert_eq!(read(&x), [33]);
    });
}

#[test]
fn the_timer_measures_between_events_and_per_run() {
    with_driver("100", 0, || {
        let device = open(0);
        let x = device.zeros(DType::I32, &[1]).unwrap();
        let timer = Timer::new(&device.queue());
        let timings = timer.run(&[&|queue, _| add(queue, &x, 1), &|queue, _| {
            (0..3).try_for_each(|_| add(queue, &x, 1))
        }]);
        // On the stand-in's made-up clock a kernel takes a millisecond, and an event none.
        assert_eq!(
            timings.unwrap().iter().map(|timing| timing.median_us).collect::<Vec<_>>(),
            [1e3, 3e3]
        );
    });
}
