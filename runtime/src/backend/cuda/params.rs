//! The sizes of a kernel's parameters, read from its image.
//!
//! The driver can count them only by being asked for one too many, and compute-sanitizer reports
//! every call that fails.

use std::collections::BTreeMap;

use elf::{ElfBytes, endian::LittleEndian};
use itertools::Itertools;

/// The format of a `.nv.info` record whose value is a length, followed by that many bytes.
const SIZED: u8 = 4;
/// `EIATTR_KPARAM_INFO`: one parameter.
const PARAMETER: u8 = 0x17;
/// `EIATTR_CBANK_PARAM_SIZE`: the size of all the parameters together.
const TOTAL: u8 = 0x19;

/// The bytes of each parameter of `entry`, or `None` if the image isn't understood.
pub(super) fn sizes(image: &[u8], entry: &str) -> Option<Vec<usize>> {
    match ElfBytes::<LittleEndian>::minimal_parse(image) {
        Ok(cubin) => {
            let section = cubin.section_header_by_name(&format!(".nv.info.{entry}")).ok()??;
            in_records(cubin.section_data(&section).ok()?.0)
        }
        Err(_) => in_ptx(&String::from_utf8_lossy(image), entry),
    }
}

/// NVIDIA doesn't publish this format, so the parameters must add up to the total that it states.
fn in_records(mut bytes: &[u8]) -> Option<Vec<usize>> {
    let u16_le = |low, high| usize::from(u16::from_le_bytes([low, high]));
    let (mut params, mut total) = (BTreeMap::new(), None);
    while let Some((&[format, attribute, low, high], rest)) = bytes.split_first_chunk() {
        let (value, payload) =
            (u16_le(low, high), if format == SIZED { u16_le(low, high) } else { 0 });
        let (payload, rest) = rest.split_at_checked(payload)?;
        match (attribute, payload) {
            // An index, the ordinal, the offset, flags, and the size above two more flags.
            (PARAMETER, &[_, _, _, _, a, b, c, d, _, _, e, f]) => {
                params.insert(u16_le(a, b), (u16_le(c, d), u16_le(e, f) >> 2));
            }
            (TOTAL, []) => total = Some(value),
            _ => {}
        }
        bytes = rest;
    }
    let end = params.values().last().map(|(offset, size)| offset + size);
    let is_whole = params.keys().copied().eq(0..params.len()) && end.is_some() && end == total;
    is_whole.then(|| params.into_values().map(|(_, size)| size).collect())
}

fn in_ptx(ptx: &str, entry: &str) -> Option<Vec<usize>> {
    let code = ptx.lines().filter_map(|line| line.split("//").next()).join("\n");
    let code = code.split("/*").map(|part| part.split_once("*/").map_or(part, |p| p.1)).join(" ");
    let list = code.split(".entry").skip(1).find_map(|declaration| {
        let rest = declaration.trim_start().strip_prefix(entry)?.trim_start();
        Some(rest.strip_prefix('(')?.split_once(')')?.0)
    })?;
    list.split(',').filter(|param| !param.trim().is_empty()).map(declared_size).collect()
}

/// The bytes of `.param .u64 x`, or of `.param .align 4 .b8 pair[8]`.
fn declared_size(param: &str) -> Option<usize> {
    let bits = param
        .split(['.', ' ', '\t', '\n'])
        .find_map(|word| word.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok())?;
    let count = match param.split_once('[') {
        Some((_, rest)) => rest.split_once(']')?.0.trim().parse().ok()?,
        None => 1,
    };
    (bits / 8).checked_mul(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Handwritten, Language, Nvrtc, Target, toolchain::Artifact, util::mutants};

    #[test]
    fn cubins_and_ptx_give_the_same_sizes() {
        Nvrtc::find_or_install_for(Target::Cuda(120), |notice| eprintln!("{notice}")).unwrap();
        let source = "struct Three { float a, b, c; };
            extern \"C\" __global__ void k2(char) {}
            extern \"C\" __global__ void k(int, float *, short, Three, double) {}";
        let code = Handwritten::new(Language::Cuda, source, "k");
        let cubins = [80, 90, 100, 120].map(|sm| Artifact::Cubin { sm });
        for artifact in cubins.into_iter().chain([Artifact::Ptx { sm: 100, lines: true }]) {
            let image = artifact.compile(&code.0).unwrap().bytes;
            assert_eq!(sizes(&image, "k"), Some(vec![4, 8, 2, 12, 8]), "{artifact:?}");
            assert_eq!((sizes(&image, "k2"), sizes(&image, "k3")), (Some(vec![1]), None));
        }
    }

    #[test]
    fn damaged_records_and_ptx_never_give_more_parameters_than_they_list() {
        // The ordinal, the offset and the size.
        let param = |[at, offset, size]: [u8; 3]| {
            [SIZED, PARAMETER, 12, 0, 0, 0, 0, 0, at, 0, offset, 0, 0, 0, size << 2, 0]
        };
        let records = [&[3, TOTAL, 16, 0][..], &param([1, 8, 8]), &param([0, 0, 4])].concat();
        assert_eq!(in_records(&records), Some(vec![4, 8]));
        assert!((0..records.len()).all(|end| in_records(&records[..end]).is_none()));
        for mutant in mutants(&records) {
            assert!(in_records(&mutant).is_none_or(|sizes| 16 * sizes.len() <= mutant.len()));
        }

        let ptx = b".entry k(.param .u64 a, /* b */ .param .align 4 .b8 c[12]) {}";
        assert_eq!(sizes(ptx, "k"), Some(vec![8, 12]));
        for mutant in mutants(ptx) {
            let listed = mutant.split(|&byte| byte == b',').count();
            assert!(sizes(&mutant, "k").is_none_or(|sizes| sizes.len() <= listed));
        }
    }

    #[test]
    fn comments_declare_nothing() {
        let ptx = "// .entry k(.param .u8 a)\n.entry k(/* .param .u16 b, */ .param .u32 c) {}";
        assert_eq!(sizes(ptx.as_bytes(), "k"), Some(vec![4]));
    }
}
