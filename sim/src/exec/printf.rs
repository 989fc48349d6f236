//! The two functions of the device runtime that kernels call: `printf` and a failed `assert`.

use fish_printf::Arg;

use super::locate::{Addresses, Request};
use super::{Outcome, Stop, Turn};
use crate::FaultKind;
use crate::check::shadow::Kind;
use crate::code::{Call, Window};
use crate::lanes::{self, Lanes, WARP};
use crate::types::little_endian;

/// Output beyond this is dropped, as a GPU's buffer drops it.
const MAX_PRINTED: usize = 16 << 20;
/// The longest string, and the widest field.
const MAX_FIELD: usize = 4096;

impl Turn<'_, '_> {
    pub(super) fn printf(&mut self, call: &Call, lanes: Lanes) -> Outcome {
        for lane in lanes::each(lanes) {
            let format = self.string(lane, self.argument(call, 0, lane))?;
            let (text, count) = self.format(lane, &format, self.argument(call, 1, lane))?;
            if self.machine.printed.len() < MAX_PRINTED {
                self.machine.printed += &text;
            }
            let frame = self.warp.registers.row(call.frame_pointer)[lane];
            let stack = &mut self.warp.stack;
            for result in &call.results {
                let range = stack.range(lane, frame, result);
                let bytes = stack.bytes.data[range.clone()].iter_mut();
                bytes.zip(count.to_le_bytes()).for_each(|(to, byte)| *to = byte);
                stack.bytes.mark(range, true);
            }
        }
        Ok(())
    }

    pub(super) fn assertion_failed(&mut self, call: &Call, lane: usize) -> Stop {
        match self.string(lane, self.argument(call, 0, lane)) {
            Ok(condition) => self.fault(
                FaultKind::Trap,
                format!("the assertion `{condition}` failed"),
                "asserts it",
                1 << lane,
                None,
            ),
            Err(stop) => stop,
        }
    }

    fn argument(&self, call: &Call, index: usize, lane: usize) -> u64 {
        let (stack, frame) = (&self.warp.stack, self.warp.registers.row(call.frame_pointer)[lane]);
        little_endian(&stack.bytes.data[stack.range(lane, frame, &call.arguments[index])])
    }

    /// Reads through a generic address, with bounds checked but nothing counted.
    fn peek(&mut self, lane: usize, address: u64, len: u32) -> Outcome<u64> {
        let request = Request { kind: Kind::Read, window: Window::Generic, width: len, len };
        let addresses =
            Addresses { low: [address as u32; WARP], high: [(address >> 32) as u32; WARP] };
        let piece = self.locate(request, &addresses, 1 << lane)?;
        Ok(little_endian(&self.bytes(piece.target).0.data[piece.at(lane)..][..len as usize]))
    }

    fn string(&mut self, lane: usize, address: u64) -> Outcome<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_FIELD {
            match self.peek(lane, address.wrapping_add(bytes.len() as u64), 1)? {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The text, and how many arguments it took from the buffer at `next`.
    fn format(&mut self, lane: usize, mut format: &str, mut next: u64) -> Outcome<(String, u64)> {
        let (mut text, mut count) = (String::new(), 0);
        let mut take = |turn: &mut Self, len: u32| {
            next = next.wrapping_add(next.wrapping_neg() % u64::from(len) + u64::from(len));
            count += 1;
            turn.peek(lane, next.wrapping_sub(len.into()), len)
        };
        while let Some((before, after)) = format.split_once('%') {
            text += before;
            let lengths =
                after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.*".contains(c));
            let mut rest = lengths.trim_start_matches(['h', 'l', 'z', 'j', 't']).chars();
            let mut field = after[..after.len() - lengths.len()].to_owned();
            while field.contains('*') {
                field = field.replacen('*', &(take(self, 4)? as i32).to_string(), 1);
            }
            let (len, bits) = match lengths.as_bytes() {
                [b'h', b'h', ..] => (4, 8),
                [b'h', ..] => (4, 16),
                [b'l' | b'z' | b'j' | b't', ..] => (8, 64),
                _ => (4, 32),
            };
            let spare = 64 - bits;
            let conversion = rest.next().unwrap_or('%');
            let (conversion, argument) = match conversion {
                'd' | 'i' => {
                    (conversion, Arg::SInt((take(self, len)? << spare) as i64 >> spare, 64))
                }
                'u' | 'o' | 'x' | 'X' => {
                    (conversion, Arg::UInt(take(self, len)? << spare >> spare))
                }
                'f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A' => {
                    (conversion, Arg::Float(f64::from_bits(take(self, 8)?)))
                }
                'c' => ('s', cut_to_precision(char::from(take(self, 4)? as u8).into(), &field)),
                'p' => ('s', Arg::String(format!("{:#x}", take(self, 8)?))),
                's' => {
                    let address = take(self, 8)?;
                    ('s', cut_to_precision(self.string(lane, address)?, &field))
                }
                other => ('s', cut_to_precision(other.into(), &field)),
            };
            let sane = field
                .split(|c: char| !c.is_ascii_digit())
                .all(|n| n.is_empty() || n.parse().is_ok_and(|n: usize| n <= MAX_FIELD));
            let spec = format!("%{field}{conversion}");
            if !sane
                || fish_printf::printf_c_locale(&mut text, spec.as_str(), &mut [argument]).is_err()
            {
                text += &spec;
            }
            format = rest.as_str();
        }
        Ok((text + format, count))
    }
}

/// A string argument, cut to the whole characters within the precision of a `field` such as `-8.3`.
/// `fish_printf` would cut it at that byte, and panic inside a character.
fn cut_to_precision(mut text: String, field: &str) -> Arg<'static> {
    if let Some(precision) = field.split_once('.').and_then(|(_, digits)| digits.parse().ok()) {
        text.truncate(text.floor_char_boundary(precision));
    }
    Arg::String(text)
}
