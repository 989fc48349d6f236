//! Views, and data to and from the host.

use kdsl_runtime::{DType, Device, Error, Tensor, bf16};

use super::{assert_passed, child, child_folder, devices, message};

fn counting(device: &Device, shape: &[usize]) -> Tensor {
    let values: Vec<i32> = (0..).take(shape.iter().product()).collect();
    device.upload(shape, &values).unwrap()
}

#[test]
fn views_read_the_right_elements() {
    for device in devices() {
        let matrix = counting(&device, &[3, 4]);
        let read = |view: Result<Tensor, Error>| view.unwrap().to_vec::<i32>().unwrap();
        assert!(matrix.address().is_multiple_of(256));
        assert_eq!(read(matrix.narrow(1, 1, 2)), [1, 2, 5, 6, 9, 10]);
        assert_eq!(read(matrix.select(1, 3)), [3, 7, 11]);
        assert_eq!(read(matrix.transpose(0, 1))[..4], [0, 4, 8, 1]);
        assert_eq!(read(matrix.select(1, 0).unwrap().broadcast(&[2, 3])), [0, 4, 8, 0, 4, 8]);
        assert_eq!(read(matrix.as_strided(&[3], &[5], 1)), [1, 6, 11]);
        assert_eq!(read(matrix.carve(8, DType::I32, &[2])), [2, 3]);
        assert_eq!(read(matrix.bitcast(DType::U8).unwrap().bitcast(DType::I32))[11], 11);
        assert_eq!(read(matrix.narrow(0, 3, 0)), [0; 0]);
    }
}

#[test]
fn a_strided_view_is_reshaped_without_a_copy_or_refused() {
    let columns = counting(&Device::cpu().unwrap(), &[2, 3, 12]).narrow(2, 4, 4).unwrap();
    for shape in [&[6, 4][..], &[2, 3, 2, 2], &[3, 2, 1, 4], &[1, 6, 2, 2]] {
        assert_eq!(
            columns.reshape(shape).unwrap().to_bytes().unwrap(),
            columns.to_bytes().unwrap()
        );
    }
    for shape in [&[24][..], &[2, 12], &[8, 3]] {
        assert!(message(columns.reshape(shape)).contains("without a copy"));
    }
}

#[test]
fn writes_and_poison_keep_to_the_view() {
    for device in devices() {
        let matrix = counting(&device, &[2, 3]);
        matrix.select(1, 0).unwrap().write(&[7, 8]).unwrap();
        matrix.select(1, 2).unwrap().poison().unwrap();
        let poison = 0xA5A5_A5A5_u32.cast_signed();
        assert_eq!(matrix.to_vec::<i32>().unwrap(), [7, 1, poison, 8, 4, poison]);
        for dtype in [DType::F16, DType::BF16, DType::F32] {
            assert!(device.poisoned(dtype, &[1]).unwrap().to_f64().unwrap()[0].is_nan());
            assert_eq!(device.zeros(dtype, &[0, 3]).unwrap().to_f64().unwrap().len(), 0);
        }
        let rounded = device.upload_as(DType::BF16, &[1], &[1.005]).unwrap();
        assert_eq!(rounded.to_vec::<bf16>().unwrap(), [bf16::from_f32(1.007_812_5)]);
    }
}

#[test]
fn duplicates_keep_alignment_and_aliasing() {
    for device in devices() {
        let whole = counting(&device, &[8]);
        let copies =
            Tensor::duplicate_all(&[whole.narrow(0, 1, 3).unwrap(), whole.clone()]).unwrap();
        assert_eq!(copies[0].spec().align(), 4);
        copies[0].write(&[9, 9, 9]).unwrap();
        assert_eq!(copies[1].to_vec::<i32>().unwrap(), [0, 9, 9, 9, 4, 5, 6, 7]);
        assert_eq!(whole.to_vec::<i32>().unwrap()[1], 1);
    }
}

#[test]
fn no_view_leaves_its_allocation() {
    let device = Device::cpu().unwrap();
    let matrix = counting(&device, &[3, 4]);
    let big = usize::MAX;
    for refused in [
        matrix.narrow(0, 2, 2),
        matrix.narrow(0, big, 2),
        matrix.narrow(2, 0, 1),
        matrix.select(0, 3),
        matrix.reshape(&[13]),
        matrix.reshape(&[1 << 62, 4, 3]),
        matrix.reshape(&[1, 1, 1, 1, 1, 12]),
        matrix.permute(&[0, 0]),
        matrix.broadcast(&[3, 8]),
        matrix.broadcast(&[big, 3, 4]),
        matrix.as_strided(&[3, 4], &[4, 1], 1),
        matrix.as_strided(&[3], &[big / 2 + 1], 0),
        matrix.as_strided(&[1], &[1], big),
        matrix.as_strided(&[3], &[], 0),
        matrix.carve(2, DType::F32, &[1]),
        matrix.carve(big, DType::U8, &[2]),
        matrix.narrow(1, 1, 2).unwrap().bitcast(DType::F64),
        matrix.transpose(0, 1).unwrap().bitcast(DType::U8),
        matrix.dynamic(2),
        device.upload(&[5], &[0f32; 4]),
    ] {
        refused.unwrap_err();
    }
    assert!(message(matrix.to_vec::<f32>()).contains("can't be read as f32"));
    assert!(message(matrix.write(&[0; 13])).contains("holds 12 elements in 48 bytes"));
    assert!(message(Tensor::phantom(DType::F32, &[1]).unwrap().to_bytes()).contains("phantom"));
}

#[test]
fn more_than_the_memory_present_is_refused() {
    for device in devices() {
        let bytes = device.info().memory_bytes + 1;
        assert!(matches!(device.zeros(DType::U8, &[bytes]), Err(Error::OutOfMemory(_))));
        assert!(matches!(device.zeros(DType::F32, &[1 << 40; 2]), Err(Error::OutOfMemory(_))));
        let wide = device.zeros(DType::F32, &[1]).unwrap().broadcast(&[1 << 45]).unwrap();
        assert!(matches!(wide.to_f64(), Err(Error::OutOfMemory(_))));
    }
}

#[test]
fn a_cap_on_memory_gives_an_error_and_no_abort() {
    if child_folder().is_none() {
        return assert_passed(&child(".".as_ref(), "ulimit -v 4194304").output().unwrap());
    }
    let device = Device::cpu().unwrap();
    assert!(message(device.zeros(DType::U8, &[5 << 30])).contains("the limit here is"));
    // Just under the cap, where only the system can know that it won't fit.
    assert!(message(device.zeros(DType::U8, &[(4 << 30) - 4096])).contains("the limit here is"));
    device.zeros(DType::U8, &[1 << 20]).unwrap();
}
