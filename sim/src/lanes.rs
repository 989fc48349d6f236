//! A warp's worth of values, and sets of its lanes.

pub(crate) const WARP: usize = 32;

/// One 32-bit value for each lane.
pub(crate) type Row = [u32; WARP];

/// A set of lanes, a bit for each.
pub(crate) type Lanes = u32;

pub(crate) const ALL: Lanes = !0;

/// Each lane's own bit. Looking it up, where a shift would do, lets baseline SIMD build masks.
const BIT: Row = {
    let mut bits = [0; WARP];
    let mut lane = 0;
    while lane < WARP {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The members of a set, in order.
#[inline(always)]
pub(crate) fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| first(lanes))?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The lowest member of a set that has one.
#[inline(always)]
pub(crate) fn first(lanes: Lanes) -> usize {
    lanes.trailing_zeros() as usize % WARP
}

#[inline(always)]
pub(crate) fn has(lanes: Lanes, lane: usize) -> bool {
    lanes >> lane & 1 != 0
}

/// The lanes whose value passes a test.
#[inline(always)]
pub(crate) fn matching(row: &Row, test: impl Fn(u32) -> bool) -> Lanes {
    let mut lanes = 0;
    for lane in 0..WARP {
        lanes |= BIT[lane] & u32::from(test(row[lane])).wrapping_neg();
    }
    lanes
}

/// Splits `lanes` by their value in `row`. Gives each distinct value with the lanes that have it.
#[inline(always)]
pub(crate) fn group_by_value(row: Row, mut lanes: Lanes) -> impl Iterator<Item = (u32, Lanes)> {
    std::iter::from_fn(move || {
        let value = (lanes != 0).then(|| row[first(lanes)])?;
        let alike = lanes & matching(&row, |other| other == value);
        lanes &= !alike;
        Some((value, alike))
    })
}

/// Copies the given lanes of `from` to `to`.
#[inline(always)]
pub(crate) fn blend(to: &mut Row, from: &Row, lanes: Lanes) {
    for lane in 0..WARP {
        let keep = u32::from(lanes & BIT[lane] == 0).wrapping_neg();
        to[lane] = to[lane] & keep | from[lane] & !keep;
    }
}

/// A row made lane by lane. Unlike `array::from_fn`, it always inlines into a SIMD variant.
#[inline(always)]
pub(crate) fn row_of<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; WARP] {
    let mut row = [T::default(); WARP];
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = value(lane);
    }
    row
}
