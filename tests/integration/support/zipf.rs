//! Draws key numbers by Zipf's law.

pub struct Zipf {
    cumulative: Vec<f64>,
}

impl Zipf {
    pub fn new(keys: usize, exponent: f64) -> Self {
        let mut sum = 0.0;
        let cumulative = (1..=keys).map(|rank| {
            sum += (rank as f64).powf(-exponent);
            sum
        });
        Self { cumulative: cumulative.collect() }
    }

    /// Zero is the most likely.
    pub fn draw(&self, random: &mut fastrand::Rng) -> usize {
        let point = random.f64() * self.cumulative[self.cumulative.len() - 1];
        self.cumulative.partition_point(|sum| *sum < point)
    }
}
