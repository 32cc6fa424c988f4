//! Stands in for the crate md5 0.7. The algorithm is that of RFC 1321.
use std::{convert::TryInto, fmt, ops::Deref};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

impl Deref for Digest {
    type Target = [u8; 16];
    fn deref(&self) -> &[u8; 16] { &self.0 }
}
impl fmt::LowerHex for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { self.0.iter().try_for_each(|b| write!(f, "{:02x}", b)) }
}
impl fmt::UpperHex for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { self.0.iter().try_for_each(|b| write!(f, "{:02X}", b)) }
}
impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { fmt::LowerHex::fmt(self, f) }
}

#[derive(Clone)]
pub struct Context(Vec<u8>);

impl Context {
    pub fn new() -> Context { Context(Vec::new()) }
    pub fn consume<T: AsRef<[u8]>>(&mut self, data: T) { self.0.extend(data.as_ref()) }
    pub fn compute(self) -> Digest { compute(self.0) }
}

pub fn compute<T: AsRef<[u8]>>(data: T) -> Digest {
    const SHIFTS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];
    let mut message = data.as_ref().to_vec();
    let bits = message.len() as u64 * 8;
    message.push(0x80);
    message.resize((message.len() + 7) / 64 * 64 + 56, 0);
    message.extend(bits.to_le_bytes());
    let mut state = [0x67452301u32, 0xefcdab89, 0x98badcfe, 0x10325476];
    for block in message.chunks(64) {
        let [mut a, mut b, mut c, mut d] = state;
        for i in 0..64 {
            let (mix, index) = match i / 16 {
                0 => (b & c | !b & d, i),
                1 => (d & b | !d & c, 5 * i + 1),
                2 => (b ^ c ^ d, 3 * i + 5),
                _ => (c ^ (b | !d), 7 * i),
            };
            let word = u32::from_le_bytes(block[index % 16 * 4..][..4].try_into().unwrap());
            let sine = (((i + 1) as f64).sin().abs() * 4294967296.0) as u32;
            let sum = a.wrapping_add(mix).wrapping_add(word).wrapping_add(sine);
            a = b.wrapping_add(sum.rotate_left(SHIFTS[i / 16][i % 4]));
            std::mem::swap(&mut a, &mut d);
            std::mem::swap(&mut b, &mut d);
            std::mem::swap(&mut c, &mut d);
        }
        for (total, part) in state.iter_mut().zip([a, b, c, d]) {
            *total = total.wrapping_add(part);
        }
    }
    Digest(state.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>().try_into().unwrap())
}
