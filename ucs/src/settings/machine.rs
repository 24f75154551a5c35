//! This machine, in the words that conditional sections of `ucx.conf` use.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

/// What a section of `ucx.conf` can be made to depend on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// Matched by `CPU vendor=`: `AMD`, `Intel`, `Nvidia`, ...
    pub cpu_vendor: String,
    /// Matched by `CPU model=`: `Milan`, `Skylake`, `Grace`, ...
    pub cpu_model: String,
    /// Matched by `Product name=`: the firmware's name for the system.
    pub product_name: String,
}

impl Machine {
    pub(super) fn detect() -> Self {
        // The first processor is enough, and the kernel is slow to describe hundreds.
        let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines());
        let lines = lines.into_iter().flatten().map_while(Result::ok);
        let first: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let (vendor, model) = identify(&first.join("\n"));
        let product = fs::read_to_string("/sys/class/dmi/id/product_name").unwrap_or_default();
        Self {
            cpu_vendor: vendor.to_owned(),
            cpu_model: model.to_owned(),
            product_name: product.trim().to_owned(),
        }
    }

    /// Whether the property `key` matches the glob `wanted`, in any case.
    pub(super) fn matches(&self, key: &str, wanted: &str) -> Result<bool, String> {
        let actual = match key.to_ascii_lowercase().as_str() {
            "cpu vendor" => &self.cpu_vendor,
            "cpu model" => &self.cpu_model,
            "product name" => &self.product_name,
            _ => {
                return Err(format!(
                    "expected a setting, CPU vendor, CPU model or Product name, but found {key:?}"
                ));
            }
        };
        let glob = glob::Pattern::new(&wanted.to_lowercase())
            .map_err(|error| format!("{wanted} is not a glob: {}", error.msg))?;
        Ok(glob.matches(&actual.to_lowercase()))
    }
}

/// UCX's names for the vendor and model of a processor that `/proc/cpuinfo` describes.
fn identify(cpuinfo: &str) -> (&'static str, &'static str) {
    let field = |wanted: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.trim() == wanted).map_or("", |(_, value)| value.trim())
    };
    let number = |name| field(name).parse::<u32>().unwrap_or(0);
    let (family, model) = (number("cpu family"), number("model"));
    match (field("vendor_id"), field("CPU implementer"), field("CPU part")) {
        ("AuthenticAMD", ..) => ("AMD", amd_model(family, model)),
        ("GenuineIntel", ..) => ("Intel", intel_model(family, model)),
        ("CentaurHauls" | "Shanghai", ..) => ("Zhaoxin", "unknown"),
        (_, "", _) => ("unknown", "unknown"),
        (_, "0x46", "0x001") => ("Fujitsu ARM", "FUJITSU-A64FX"),
        (_, "0x46", _) => ("Fujitsu ARM", "unknown"),
        (_, "0x41", "0xd4f") if is_nvidia_chip() => ("Nvidia", "Grace"),
        (_, "0x4e", "0x010") => ("Nvidia", "Vera"),
        _ => ("Generic ARM", "ARM 64-bit"),
    }
}

/// Grace has the same Neoverse cores as other vendors' processors; the chip's maker tells them apart.
fn is_nvidia_chip() -> bool {
    fs::read_to_string("/sys/devices/soc0/soc_id").is_ok_and(|id| id.starts_with("jep106:036b"))
}

fn amd_model(family: u32, model: u32) -> &'static str {
    match (family, model) {
        (0x17, 0x00..=0x2f) => "Naples",
        (0x17, 0x31) => "Rome",
        (0x19, 0x00..=0x0f) => "Milan",
        (0x19, 0x10..=0x1f | 0x90..=0xaf) => "Genoa",
        (0x1a, 0x00..=0x1f) => "Turin",
        _ => "unknown",
    }
}

fn intel_model(family: u32, model: u32) -> &'static str {
    match (family, model) {
        (6, 0x1a | 0x1e | 0x1f | 0x2e) => "Nehalem",
        (6, 0x25 | 0x2c | 0x2f) => "Westmere",
        (6, 0x2a | 0x2d) => "SandyBridge",
        (6, 0x3a | 0x3e) => "IvyBridge",
        (6, 0x3c | 0x3f | 0x45 | 0x46) => "Haswell",
        (6, 0x3d | 0x47 | 0x4f | 0x56) => "Broadwell",
        (6, 0x4e | 0x55 | 0x5e) => "Skylake",
        (6, 0x6a | 0x6c | 0x7e) => "Icelake",
        (6, 0xcf) => "Emerald Rapids",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::identify;

    #[test]
    fn processors_get_the_names_that_ucx_gives_them() {
        for (cpuinfo, names) in [
            ("vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1", ("AMD", "Milan")),
            (
                "vendor_id: GenuineIntel\ncpu family: 6\nmodel name: X\nmodel: 85",
                ("Intel", "Skylake"),
            ),
            ("CPU implementer\t: 0x46\nCPU part\t: 0x001", ("Fujitsu ARM", "FUJITSU-A64FX")),
            ("", ("unknown", "unknown")),
        ] {
            assert_eq!(identify(cpuinfo), names);
        }
    }
}
