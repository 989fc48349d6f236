//! Tensor maps in warmed caches, launches and graphs.

use kdsl::DType::F16;
use kdsl_ops::{Tunables, linear};
use kdsl_runtime::{Cache, Device, DeviceKind, DeviceOptions, Recording, Target, Tensor};

use super::{warm, with_driver};
use crate::runtime::allocations;

const TARGET: Target = Target::Cuda(90);

#[test]
fn each_launch_has_the_maps_of_its_own_tensors_and_allocates_nothing() {
    with_driver("90", 0, || {
        let layer = linear::Forward::new(70, 64, 16, linear::Format::Dense(F16)).dtype(F16);
        let layer = layer.plan(TARGET, &Tunables::new().with("schedule", "wgmma")).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let [x, w, y] =
            [[70, 64], [16, 64], [70, 16]].map(|shape| Tensor::phantom(F16, &shape).unwrap());
        let recording = Recording::of(TARGET, |queue| {
            layer.launch(queue, linear::ForwardArgs::new(&x, &w, &y))
        });
        warm(&Cache::at(folder.path()), &recording.unwrap());

        let mut options = DeviceOptions::new(DeviceKind::Cuda(0));
        options.cache = Some(Cache::at(folder.path()));
        let device = Device::open(&options).unwrap();
        let filled =
            |rows, value| device.upload_as(F16, &[rows, 64], &vec![value; rows * 64]).unwrap();
        let (w, xs) = (filled(16, 1.0), [filled(70, 1.0), filled(66, 2.0), filled(68, 3.0)]);
        let ys = xs.each_ref().map(|x| device.poisoned(F16, &[x.shape()[0], 16]).unwrap());
        let launch = |queue: &_, at: usize| {
            layer.launch(queue, linear::ForwardArgs::new(&xs[at], &w, &ys[at]))
        };

        let queue = device.queue();
        launch(&queue, 0).unwrap();
        let before = allocations();
        launch(&queue, 1).unwrap();
        assert_eq!((allocations(), device.cache().compiles().built), (before, 0));
        queue.capture(|queue| launch(queue, 2)).unwrap().launch(&queue).unwrap();
        for (y, wanted) in ys.iter().zip([64.0, 128.0, 192.0]) {
            assert_eq!(y.to_f64().unwrap(), vec![wanted; y.len()]);
        }
    });
}
