//! Running contenders in turns, and comparing them round by round.
//!
//! A machine's speed drifts, above all where its cores are virtual. So figures are compared only
//! within a round, and the result is the median of the rounds' ratios.

use anyhow::Result;
use ucxide_benches::Spread;

use crate::cases::Figure;

/// How far from 1 the ratio of a program to itself may be.
const NOISE: f64 = 0.05;

/// Gives one figure for each test of a batch.
pub type Contender<'a> = Box<dyn Fn() -> Result<Vec<f64>> + 'a>;

pub struct Rounds {
    figure: Figure,
    /// By round, contender and test.
    figures: Vec<Vec<Vec<f64>>>,
}

impl Rounds {
    pub fn new(figure: Figure) -> Self {
        Self { figure, figures: Vec::new() }
    }

    /// Runs each contender once. The order turns round each time, so that none always inherits the
    /// caches of another, and neighbours in the list stay neighbours in time.
    pub fn play(&mut self, contenders: &[Contender<'_>]) -> Result<()> {
        let mut order: Vec<usize> = (0..contenders.len()).collect();
        if self.figures.len() % 2 == 1 {
            order.reverse();
        }
        let mut round = vec![Vec::new(); contenders.len()];
        for index in order {
            round[index] = contenders[index]()?;
        }
        self.figures.push(round);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.figures.len()
    }

    pub fn median(&self, contender: usize, test: usize) -> f64 {
        Spread::of(self.figures.iter().map(|round| round[contender][test])).median()
    }

    /// How many times better `contender` did than `other`.
    pub fn ratios(&self, contender: usize, other: usize, test: usize) -> Spread {
        let ratio =
            |round: &Vec<Vec<f64>>| self.figure.ratio(round[contender][test], round[other][test]);
        Spread::of(self.figures.iter().map(ratio))
    }

    /// Whether two contenders that are the same program have come out level.
    pub fn are_level(&self, contender: usize, twin: usize) -> bool {
        (self.ratios(contender, twin, 0).median() - 1.0).abs() <= NOISE
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn the_ratio_is_the_median_of_the_rounds_with_lower_latency_as_better() {
        // The second round runs in reverse.
        let figures = RefCell::new([2.0, 1.0, 3.0, 9.0, 4.0, 4.0].into_iter());
        let next = || Ok(figures.borrow_mut().next().into_iter().collect());
        let mut rounds = Rounds::new(Figure::Latency);
        for _ in 0..3 {
            rounds.play(&[Box::new(next), Box::new(next)]).unwrap();
        }
        assert_eq!((rounds.median(0, 0), rounds.median(1, 0)), (4.0, 3.0));
        let ratios = rounds.ratios(1, 0, 0);
        assert_eq!((ratios.median(), ratios.quartiles()), (2.0, (1.0, 3.0)));
        assert!(!rounds.are_level(0, 1));
    }
}
