//! The hardware, as amdkfd describes it in sysfs. Node 0 is the host, and the GPUs follow.

use std::thread::available_parallelism;

use crate::settings::Settings;

pub const FOLDER: &[u8] = b"/sys/devices/virtual/kfd/kfd/topology";
pub const COMPUTE_UNITS: u64 = 8;
pub const WAVES_PER_UNIT: u64 = 32;
pub const SHADER_MHZ: u64 = 1700;
/// The rate of the clock that stamps packets, and that `s_memrealtime` reads.
pub const COUNTER_KHZ: u32 = 100_000;
/// Where flat addresses mean a work-group's memory, and a thread's own. Each has 4 GiB.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

type Properties = Vec<(&'static str, u64)>;

pub fn gpu_id(gpu: usize) -> u32 {
    41_000 + gpu as u32
}

/// The text of the file with this name below [`FOLDER`].
pub fn file(settings: &Settings, name: &str) -> Option<String> {
    let index = |text: &str| text.parse::<usize>().ok();
    let properties = match name.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
        ["generation_id"] => return Some("1\n".into()),
        ["system_properties"] => vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)],
        ["nodes", node, ref rest @ ..] => {
            let node = index(node).filter(|&node| node <= settings.gpus)?;
            match (node.checked_sub(1), rest) {
                (gpu, ["gpu_id"]) => return Some(format!("{}\n", gpu.map_or(0, gpu_id))),
                (None, ["properties"]) => host(settings),
                (Some(number), ["properties"]) => gpu(settings, number as u64),
                (None, ["mem_banks", "0", "properties"]) => bank(0, 16 << 30),
                (_, ["mem_banks", "0", "properties"]) => {
                    bank(if settings.large_bar { 1 } else { 2 }, settings.vram)
                }
                (Some(gpu), ["caches", "0", "properties"]) => cache(gpu as u64, 1, 16),
                (Some(gpu), ["caches", "1", "properties"]) => cache(gpu as u64, 2, 8192),
                (_, ["io_links", link, "properties"]) => {
                    links(settings, node as u64).into_iter().nth(index(link)?)?
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(properties.iter().map(|(name, value)| format!("{name} {value}\n")).collect())
}

fn host(settings: &Settings) -> Properties {
    vec![
        ("cpu_cores_count", available_parallelism().map_or(1, |cores| cores.get() as u64)),
        ("simd_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        ("io_links_count", links(settings, 0).len() as u64),
        ("p2p_links_count", 0),
        ("cpu_core_id_base", 0),
        ("max_engine_clk_ccompute", 2000),
    ]
}

fn first_simd(gpu: u64) -> u64 {
    0x8000_1000 + 0x1000 * gpu
}

fn gpu(settings: &Settings, gpu: u64) -> Properties {
    let in_hive = u64::from(settings.peers && settings.gpus > 1);
    vec![
        ("cpu_cores_count", 0),
        ("simd_count", COMPUTE_UNITS * 4),
        ("mem_banks_count", 1),
        ("caches_count", 2),
        ("io_links_count", links(settings, gpu + 1).len() as u64),
        ("p2p_links_count", 0),
        ("simd_id_base", first_simd(gpu)),
        ("max_waves_per_simd", WAVES_PER_UNIT / 4),
        ("lds_size_in_kb", 64),
        ("num_gws", 64),
        ("wave_front_size", 64),
        ("array_count", 1),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", COMPUTE_UNITS),
        ("simd_per_cu", 4),
        ("max_slots_scratch_cu", WAVES_PER_UNIT),
        ("gfx_target_version", 90010),
        ("vendor_id", 0x1002),
        ("device_id", 0x740f),
        ("location_id", (3 + gpu) << 8),
        ("domain", 0),
        ("drm_render_minor", 128 + gpu),
        ("hive_id", in_hive * 0x4869_7665),
        ("num_sdma_engines", 2),
        ("num_sdma_xgmi_engines", in_hive * 3),
        ("num_sdma_queues_per_engine", 8),
        ("num_cp_queues", 24),
        ("max_engine_clk_fcompute", SHADER_MHZ),
        ("fw_version", 90),
        // Watch points, 64-bit doorbells, ECC, traps and shared virtual memory.
        ("capability", 0x2c00_a280),
        ("sdma_fw_version", 8),
        ("unique_id", 0x5741_4e00_0000_0000 | settings.machine << 8 | gpu),
        ("num_xcc", 1),
    ]
}

/// The heap is 0 for the host's memory, 1 for a GPU's that the host can reach, and 2 for one that it cannot.
fn bank(heap: u64, size: u64) -> Properties {
    vec![("heap_type", heap), ("size_in_bytes", size), ("flags", 0), ("width", 4096), ("mem_clk_max", 1600)]
}

fn cache(gpu: u64, level: u64, kib: u64) -> Properties {
    let (first, line) = (first_simd(gpu), 64 * level);
    vec![("processor_id_low", first), ("level", level), ("size", kib), ("cache_line_size", line), ("type", 9)]
}

fn links(settings: &Settings, from: u64) -> Vec<Properties> {
    const PCIE: (u64, u64) = (2, 20);
    const XGMI: (u64, u64) = (11, 15);
    let link = |to| {
        let (kind, weight) = match (from, to) {
            _ if from == to => None,
            (0, _) => settings.large_bar.then_some(PCIE),
            (_, 0) => Some(PCIE),
            _ => settings.peers.then_some(XGMI),
        }?;
        let ends = [("type", kind), ("node_from", from), ("node_to", to), ("weight", weight)];
        Some([&ends[..], &[("max_bandwidth", 32_000), ("flags", 1)]].concat())
    };
    (0..=settings.gpus as u64).filter_map(link).collect()
}
