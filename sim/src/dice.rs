//! Seeded randomness.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ring::digest::{SHA256, digest};

pub struct Dice(ChaCha8Rng);

impl Dice {
    /// Each purpose has a stream of its own, so that dropping a fault disturbs little else.
    pub fn new(seed: u64, purpose: &str) -> Self {
        let mut key = [0; 32];
        key.copy_from_slice(digest(&SHA256, format!("{seed} {purpose}").as_bytes()).as_ref());
        Self(ChaCha8Rng::from_seed(key))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.0.random_range(range))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).expect("there is a choice").clone()
    }

    /// Keeps each choice with this probability, and at least one.
    pub fn subset<T: Clone>(&mut self, choices: &[T], probability: f64) -> Vec<T> {
        let kept: Vec<T> = choices.iter().filter(|_| self.chance(probability)).cloned().collect();
        if kept.is_empty() { vec![self.pick(choices)] } else { kept }
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }
}
