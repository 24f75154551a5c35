//! The settings of a vendor's two components.

use std::num::NonZeroUsize;

use ucs::settings::{Declaration, Lookup, Setting, SettingError, Ternary, ValueError, parse};

use crate::runtime::Options;

/// Declares a vendor's [`Settings`](crate::Settings): `settings!("CUDA")` has `UCX_CUDA_IPC_CACHE`.
/// A second word gives each setting a second name, which applies where the first is not set.
#[macro_export]
macro_rules! settings {
    ($vendor:literal $(, $alias:literal)?) => {
        $crate::settings!(@each $vendor [$($alias)?]
            "COPY_DEVICES" "COPY_DEFAULT_DEVICE" "COPY_MAX_STREAMS" "COPY_BLOCKING_STREAMS"
            "COPY_KERNEL" "COPY_REG_WHOLE_ALLOC" "COPY_MAX_REG_RATIO" "COPY_DMABUF"
            "COPY_SYNC_MEMOPS" "IPC_CACHE")
    };
    (@each $vendor:literal $alias:tt $($name:literal)*) => {
        $crate::Settings::named([$($crate::settings!(@one $vendor $alias $name)),*])
    };
    (@one $vendor:literal [$($alias:literal)?] $name:literal) => {
        (concat!("UCX_", $vendor, "_", $name), &[$(concat!("UCX_", $alias, "_", $name))?])
    };
}

/// The settings of one vendor.
#[derive(Debug)]
pub struct Settings {
    devices: Setting<Option<Vec<u32>>>,
    default_device: Setting<Option<u32>>,
    max_streams: Setting<NonZeroUsize>,
    blocking_streams: Setting<bool>,
    pub(crate) kernel: Setting<bool>,
    pub(crate) register_whole: Setting<Ternary>,
    pub(crate) max_register_ratio: Setting<f64>,
    pub(crate) dmabuf: Setting<bool>,
    pub(crate) sync_memops: Setting<bool>,
    pub(crate) ipc_cache: Setting<bool>,
}

impl Settings {
    #[doc(hidden)]
    pub const fn named(names: [(&'static str, &'static [&'static str]); 10]) -> Self {
        let [devices, default, streams, blocking, kernel, whole, ratio, dmabuf, memops, cache] =
            names;
        Self {
            devices: Setting::new(
                devices.0,
                "all",
                parse_devices,
                "The GPUs on which the library may allocate, copy and map: all, or ordinals such \
                 as 0,2.",
            )
            .or(devices.1),
            default_device: Setting::new(
                default.0,
                "auto",
                parse_default_device,
                "The GPU for allocations that name none. With auto it is the calling thread's \
                 current one, else one that the process uses already, else the first.",
            )
            .or(default.1),
            max_streams: Setting::new(
                streams.0,
                "8",
                parse_streams,
                "The most streams for copies on each GPU, shared by all workers. Further copies \
                 wait their turn. A GPU with few multiprocessors gets fewer.",
            )
            .or(streams.1),
            blocking_streams: Setting::new(
                blocking.0,
                "no",
                parse::switch,
                "Whether copies are ordered with the work in the application's default stream.",
            )
            .or(blocking.1),
            kernel: Setting::new(
                kernel.0,
                "yes",
                parse::switch,
                "Whether many small copies share one kernel launch. With no, each is a copy call.",
            )
            .or(kernel.1),
            register_whole: Setting::new(
                whole.0,
                "auto",
                parse::ternary,
                "Whether registering part of a GPU allocation registers all of it: on, off, or \
                 auto for allocations within MAX_REG_RATIO. Never on a card with a small BAR.",
            )
            .or(whole.1),
            max_register_ratio: Setting::new(
                ratio.0,
                "0.1",
                parse::ratio,
                "The largest allocation that REG_WHOLE_ALLOC=auto registers whole, as a share of \
                 its GPU's memory.",
            )
            .or(ratio.1),
            dmabuf: Setting::new(
                dmabuf.0,
                "try",
                parse::switch,
                "Whether GPU memory is offered to other devices as a dma-buf, where the driver \
                 supports that.",
            )
            .or(dmabuf.1),
            sync_memops: Setting::new(
                memops.0,
                "yes",
                parse::switch,
                "Whether a transfer comes after every memcpy and memset of GPU memory whose call \
                 has returned. With no, the application must synchronise, or name a stream or an \
                 event.",
            )
            .or(memops.1),
            ipc_cache: Setting::new(
                cache.0,
                "yes",
                parse::switch,
                "Whether mappings of a peer's GPU memory are kept for later transfers.",
            )
            .or(cache.1),
        }
    }

    /// The kernel's comes last, so that a vendor without one can leave it out.
    pub(crate) const fn of_copy(&self) -> [Declaration; 9] {
        [
            self.devices.declaration(),
            self.default_device.declaration(),
            self.max_streams.declaration(),
            self.blocking_streams.declaration(),
            self.register_whole.declaration(),
            self.max_register_ratio.declaration(),
            self.dmabuf.declaration(),
            self.sync_memops.declaration(),
            self.kernel.declaration(),
        ]
    }

    pub(crate) fn options(&self, source: &dyn Lookup) -> Result<Options, SettingError> {
        let options = Options {
            devices: self.devices.get(source)?,
            default_device: self.default_device.get(source)?,
            max_streams: self.max_streams.get(source)?,
            blocking_streams: self.blocking_streams.get(source)?,
            devices_setting: self.devices.declaration().name,
            default_device_setting: self.default_device.declaration().name,
        };
        if options.default_device.is_some_and(|ordinal| !options.allows(ordinal)) {
            let problem = format!("{} leaves that device out", options.devices_setting);
            return Err(self.default_device.refuse(source, ValueError::new(problem)));
        }
        Ok(options)
    }
}

fn parse_devices(text: &str) -> Result<Option<Vec<u32>>, ValueError> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    match items.map(str::parse).collect::<Result<Vec<_>, _>>() {
        Ok(ordinals) if !ordinals.is_empty() => Ok(Some(ordinals)),
        _ => Err(ValueError::expected("all, or device ordinals such as 0,2")),
    }
}

fn parse_default_device(text: &str) -> Result<Option<u32>, ValueError> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|_| ValueError::expected("auto, or a device ordinal such as 0"))
}

fn parse_streams(text: &str) -> Result<NonZeroUsize, ValueError> {
    text.parse().map_err(|_| ValueError::expected("a whole number from 1 up"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(values: &[(&str, &str)]) -> Result<Options, String> {
        let mut source = ucs::settings::Settings::empty();
        for (name, value) in values {
            source.set(format!("UCX_X_COPY_{name}"), value);
        }
        settings!("X").options(&source).map_err(|error| error.to_string())
    }

    #[test]
    fn by_default_every_device_is_used_with_eight_streams() {
        let options = options(&[]).unwrap();
        assert_eq!((options.devices, options.max_streams.get()), (None, 8));
    }

    #[test]
    fn bad_values_are_refused_by_name() {
        assert_eq!(options(&[("DEVICES", "0, 2,")]).unwrap().devices, Some(vec![0, 2]));
        for bad in [("DEVICES", ","), ("DEVICES", "-1"), ("MAX_STREAMS", "0")] {
            assert!(options(&[bad]).unwrap_err().contains(bad.0));
        }
        let error = options(&[("DEVICES", "0"), ("DEFAULT_DEVICE", "1")]).unwrap_err();
        assert!(error.contains("DEFAULT_DEVICE=1") && error.contains("UCX_X_COPY_DEVICES"));
    }
}
