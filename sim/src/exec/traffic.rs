//! Counts the sectors and the bank conflicts of one warp instruction, and notes its bytes.

use multiversion::multiversion;

use super::locate::{Piece, Target};
use super::{Outcome, Turn};
use crate::footprint::Touch;
use crate::lanes::{self, Row, WARP};

const SECTOR_SHIFT: u32 = 5;
const BANKS: usize = 32;

impl Turn<'_, '_> {
    /// Adds a load or a store of `len` bytes a lane to the footprint, if the launch is a survey.
    #[inline]
    pub(super) fn survey(&mut self, piece: &Piece, len: u32, is_store: bool) -> Outcome {
        let (Some(_), Target::Global(position)) = (self.machine.job.launch.survey, piece.target)
        else {
            return Ok(());
        };
        let global = &mut self.machine.global;
        let follows_atomic = global.has_seen_atomic;
        let touch = if is_store { Touch::Store } else { Touch::Load { follows_atomic } };
        let offsets = lanes::each(piece.lanes).map(|lane| piece.at(lane));
        let footprint = &mut global.regions[position].traffic.footprint;
        self.machine.host_memory.charge(footprint.add(offsets, len, touch, self.cluster.serial))
    }

    /// Adds the load that an atomic update begins with.
    pub(super) fn survey_atomic(&mut self, piece: &Piece, len: u32) -> Outcome {
        self.machine.global.has_seen_atomic |= matches!(piece.target, Target::Global(_));
        self.survey(piece, len, false)
    }
}

/// How many distinct 32-byte sectors a piece touches. No aligned access spans two.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn sectors(piece: &Piece) -> u64 {
    let first = piece.least >> SECTOR_SHIFT;
    let mut sectors: Row =
        lanes::row_of(|lane| (piece.offsets[lane] >> SECTOR_SHIFT).wrapping_sub(first));
    if (piece.greatest >> SECTOR_SHIFT) - first < 32 {
        return sectors
            .iter()
            .fold(0u32, |seen, &sector| seen | 1u32.wrapping_shl(sector))
            .count_ones()
            .into();
    }
    if !sectors.is_sorted() {
        sectors.sort_unstable();
    }
    1 + sectors.windows(2).filter(|pair| pair[0] != pair[1]).count() as u64
}

/// The extra wavefronts that a piece needs. A wavefront serves 128 bytes' worth of lanes, and reads
/// one word of each bank, which any number of those lanes may share.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn bank_conflicts(piece: &Piece, width: u32) -> u64 {
    if ((piece.greatest >> 2) - (piece.least >> 2)) < BANKS as u32 {
        return 0;
    }
    // An access wider than a word takes a group of banks, so groups stand in for banks.
    let shift = width.max(4).trailing_zeros();
    let groups = BANKS >> (shift - 2);
    let units: Row = lanes::row_of(|lane| piece.offsets[lane] >> shift);
    let banks: Row = lanes::row_of(|lane| {
        (piece.lanes >> lane & 1).wrapping_shl(units[lane] & (groups as u32 - 1))
    });
    let mut extra = 0;
    for start in (0..WARP).step_by(groups) {
        let pass = piece.lanes & (u32::MAX >> (WARP - groups)) << start;
        if banks[start..start + groups].iter().fold(0, |used, bank| used | bank).count_ones()
            == pass.count_ones()
        {
            continue;
        }
        let (mut words, mut rest) = ([0u8; BANKS], pass);
        while rest != 0 {
            let unit = units[lanes::first(rest)];
            rest &= !lanes::matching(&units, |other| other == unit);
            words[unit as usize & (groups - 1)] += 1;
        }
        extra += u64::from(words.into_iter().max().unwrap_or(1) - 1);
    }
    extra
}
