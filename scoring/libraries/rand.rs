//! Stands in for the part of rand 0.4 that HumanEvalPack's tests use. Every run draws the same numbers.
use std::sync::atomic::{AtomicU64, Ordering};

static STATE: AtomicU64 = AtomicU64::new(0);

/// SplitMix64.
fn next() -> u64 {
    let mut z = STATE.fetch_add(0x9e3779b97f4a7c15, Ordering::Relaxed).wrapping_add(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d049bb133111eb);
    z ^ (z >> 31)
}

pub trait Rand {
    fn any() -> Self;
    fn between(low: Self, high: Self) -> Self;
}

macro_rules! integers {
    ($($t:ty)*) => {$(impl Rand for $t {
        fn any() -> $t { next() as $t }
        fn between(low: $t, high: $t) -> $t { (low as i128 + next() as i128 % (high as i128 - low as i128)) as $t }
    })*};
}
integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

macro_rules! floats {
    ($($t:ty)*) => {$(impl Rand for $t {
        fn any() -> $t { (next() >> 40) as $t / (1 << 24) as $t }
        fn between(low: $t, high: $t) -> $t { low + (high - low) * Self::any() }
    })*};
}
floats!(f32 f64);

pub trait Rng {
    fn gen<T: Rand>(&mut self) -> T { T::any() }
    fn gen_range<T: Rand>(&mut self, low: T, high: T) -> T { T::between(low, high) }
}

pub struct ThreadRng;
impl Rng for ThreadRng {}

pub fn thread_rng() -> ThreadRng { ThreadRng }
pub fn random<T: Rand>() -> T { T::any() }
