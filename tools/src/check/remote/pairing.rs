//! Which of the peer's ports and GPUs each of ours is checked against.

use anyhow::Result;
use ucxide::Memory;

/// The ports of each side that reach none of the other's, by their places.
#[derive(Debug, PartialEq)]
pub struct Stranded {
    pub ours: Vec<usize>,
    pub theirs: Vec<usize>,
}

/// Calls `check` with the places of pairs of ports, until each port of both sides has been in a
/// pair that connected or has been tried with all. No pair is tried twice.
pub fn cover_ports(
    ours: &[String],
    theirs: &[String],
    mut check: impl FnMut(usize, usize) -> Result<bool>,
) -> Result<Stranded> {
    let (mut here, mut there) = (vec![false; ours.len()], vec![false; theirs.len()]);
    let mut untried: Vec<(usize, usize)> =
        (0..ours.len()).flat_map(|our| (0..theirs.len()).map(move |their| (our, their))).collect();
    let likeness = |our: usize, their: usize| (ours[our] == theirs[their], our == their);
    loop {
        untried.retain(|&(our, their)| !here[our] || !there[their]);
        // A pair that covers two ports comes first. Of equals, `max_by_key` takes the last.
        let best = (0..untried.len()).rev().max_by_key(|&index| {
            let (our, their) = untried[index];
            (!here[our] && !there[their], likeness(our, their))
        });
        let Some((our, their)) = best.map(|index| untried.remove(index)) else { break };
        if check(our, their)? {
            (here[our], there[their]) = (true, true);
        }
    }
    let uncovered = |covered: Vec<bool>| (0..covered.len()).filter(|&at| !covered[at]).collect();
    Ok(Stranded { ours: uncovered(here), theirs: uncovered(there) })
}

/// Each GPU of both sides, with the other side's of the same ordinal or else with host memory.
pub fn gpus(ours: &[Memory], theirs: &[Memory]) -> Vec<(Memory, Memory)> {
    let partner = |gpu: Memory, others: &[Memory]| {
        let alike = others.iter().filter(|other| other.device() == gpu.device());
        alike.copied().max_by_key(|&other| other == gpu).unwrap_or(Memory::HOST)
    };
    let mut pairs: Vec<_> = ours.iter().map(|&gpu| (gpu, partner(gpu, theirs))).collect();
    for &gpu in theirs {
        if pairs.iter().all(|&(_, paired)| paired != gpu) {
            pairs.push((partner(gpu, ours), gpu));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pairs that are tried, where those in `cables` connect.
    fn tried(ours: &str, theirs: &str, cables: &str) -> (String, Stranded) {
        let [ours, theirs] =
            [ours, theirs].map(|names| names.chars().map(String::from).collect::<Vec<_>>());
        let mut tried = Vec::new();
        let stranded = cover_ports(&ours, &theirs, |our, their| {
            tried.push(format!("{}{}", ours[our], theirs[their]));
            Ok(cables.contains(tried.last().unwrap()))
        });
        (tried.join(" "), stranded.unwrap())
    }

    #[test]
    fn ports_pair_by_name_then_by_place_then_as_they_are_cabled() {
        for (ours, theirs, cables, expected) in [
            ("ab", "ab", "aa ab ba bb", "aa bb"),
            ("ab", "bc", "ab ac bb bc", "bb ac"),
            ("ab", "xy", "ax ay bx by", "ax by"),
            ("ab", "ab", "ab ba", "aa bb ab ba"),
            ("a", "ab", "aa ab", "aa ab"),
        ] {
            let none = Stranded { ours: vec![], theirs: vec![] };
            assert_eq!(tried(ours, theirs, cables), (expected.into(), none));
        }
    }

    #[test]
    fn a_dead_port_is_stranded_and_its_partner_is_still_covered() {
        let stranded = Stranded { ours: vec![], theirs: vec![1] };
        assert_eq!(tried("ab", "ab", "aa ba"), ("aa bb ab ba".into(), stranded));
    }

    #[test]
    fn every_gpu_of_both_sides_has_a_partner() {
        let pairs = |ours: &str, theirs: &str| {
            let parse =
                |names: &str| names.split_whitespace().map(|it| it.parse().unwrap()).collect();
            let (ours, theirs): (Vec<_>, Vec<_>) = (parse(ours), parse(theirs));
            format!("{:?}", gpus(&ours, &theirs))
        };
        assert_eq!(pairs("cuda:0 cuda:1", "cuda:0"), "[(cuda:0, cuda:0), (cuda:1, host)]");
        assert_eq!(pairs("", "hip:0"), "[(host, hip:0)]");
        assert_eq!(pairs("cuda:0", "cuda:0 hip:0"), "[(cuda:0, cuda:0), (cuda:0, hip:0)]");
    }
}
