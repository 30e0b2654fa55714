"""What logs call each field, the preferred source first. `[unit]` is the documented unit, where it is not the field's.

Case and punctuation do not count. Readers also take off a unit at the end (`power_watts`) and a vendor's word at the
start (`DCGM_FI_DEV_`, `nvidia_smi_`, `gpu_`), so those forms need no entry.
"""

FIELD_ALIASES = {
    "gpu_util_pct": """utilization.gpu GPUTL gpu_utilization gpu_util DCGM_FI_DEV_GPU_UTIL_RATIO util_gpu utilization
        util utilisation gpu_load gpu_usage gpu_use gpu_busy gpu_activity gfx_activity gfx_usage gfx_util
        average_gfx_activity gpu_core_load duty_cycle sm_util sm_utilization compute_util compute_utilization
        gpu_usage_rate gpu_util_rate gpu_core_utilization gpu_core_util gpu_core_usage gpu_utilization_rate
        gpu_util_avg volatile_gpu_util util_sm gr3d hw_gpu_utilization[ratio] sm""",
    "mem_util_pct": """utilization.memory MCUTL mem_copy_utilization mem_copy_util memory_copy_utilization mem_util
        memory_util memory_utilization mem_utilization memory_utilisation util_mem util_memory utilization_mem
        memory_controller_load memory_controller_util mem_controller_util mem_ctrl_util mem_bw_util mem_busy
        memory_bandwidth_utilization umc_activity average_umc_activity memory_controller mem_io_util memory_io_util""",
    "gr_active_pct": """GRACT[ratio] gr_engine_active[ratio] gr_engine_util[ratio] gr_active[ratio]
        graphics_engine_active[ratio] graphics_active[ratio]""",
    "sm_active_pct": """SMACT[ratio] sm_active[ratio] DCGM_FI_PROF_SM_UTIL_RATIO[ratio] sm_activity[ratio]""",
    "sm_occupancy_pct": "SMOCC[ratio] sm_occupancy[ratio] sm_occ[ratio] occupancy[ratio]",
    "tensor_active_pct": """TENSO[ratio] tensor_active[ratio] pipe_tensor_active[ratio] tensor_util[ratio]
        tensor_activity[ratio] tensor_core_active[ratio] tensor_pipe_active[ratio] tensor[ratio]
        tensor_pipe_util[ratio]""",
    "dram_active_pct": "DRAMA[ratio] dram_active[ratio] dram_util[ratio] dram_activity[ratio]",
    "fp64_active_pct": "FP64A[ratio] fp64_active[ratio] pipe_fp64_active[ratio] fp64_util[ratio]",
    "fp32_active_pct": "FP32A[ratio] fp32_active[ratio] pipe_fp32_active[ratio] fp32_util[ratio]",
    "fp16_active_pct": "FP16A[ratio] fp16_active[ratio] pipe_fp16_active[ratio] fp16_util[ratio]",
    "encoder_util_pct": """utilization.encoder ECUTL enc_utilization enc_util encoder_util encoder_utilization enc
        video_engine_load mm_activity utilization.enc""",
    "decoder_util_pct": """utilization.decoder DCUTL dec_utilization dec_util decoder_util decoder_utilization dec
        utilization.dec""",
    "power_w": """power.draw power.draw.average POWER power_usage board_power board_power_draw total_board_power pwr
        socket_power current_socket_power average_socket_power power_consumption power.draw.instant POWINST
        power_usage_instant board_power_raw power_instant instant_power package_power average_package_power
        chip_power_draw watts current_power power_now gpu_w draw_w avg_pwr""",
    "power_limit_w": """enforced.power.limit EPLMT board_power_limit_enforced power_limit_enforced current_power_limit
        power.limit PMLMT power_mgmt_limit power_management_limit board_power_limit_requested power_cap pwr_limit
        pwr_cap plimit limit_w cap_w""",
    "default_power_limit_w": """power.default_limit PMDEF default_power_limit power_mgmt_limit_def
        power_management_limit_default board_power_limit_default""",
    "energy_total_j": """TOTEC[mJ] total_energy_consumption[mJ] energy_consumption[mJ] total_energy energy_total
        energy_counter energy""",
    "sm_clock_mhz": """clocks.current.sm clocks.sm SMCLK sm_clock sm_clk clock_sm sm_freq sm_frequency
        clocks.current.graphics clocks.gr clocks.graphics graphics_clock clock_graphics gr_clock core_clock gpu_clock
        gfx_clock gfx_clk gfxclk current_gfxclk pclk sclk clock gpu_freq gpu_frequency sm_mhz
        gr_mhz gfx_mhz graphics_mhz core_mhz
        clk_sm sm_clock_current current_sm_clock clocks.current.sm.clock clocks.current.graphics.clock""",
    "max_sm_clock_mhz": """clocks.max.sm SMMAX max_sm_clock sm_max_clock sm_clock_max clocks.max.graphics clocks.max.gr
        max_graphics_clock clocks.max.sm.clock""",
    "app_sm_clock_mhz": "clocks.applications.graphics clocks.applications.gr SACLK app_sm_clock sm_app_clock",
    "mem_clock_mhz": """clocks.current.memory clocks.mem clocks.memory MMCLK mem_clock memory_clock mem_clk clock_mem
        clock_memory mclk mem_freq mem_mhz clk_mem clocks.current.memory.clock""",
    "max_mem_clock_mhz": "clocks.max.memory clocks.max.mem MMMAX max_mem_clock memory_max_clock max_memory_clock",
    "temp_c": """temperature.gpu TMPTR gpu_temp gpu_temperature temp_gpu gtemp temp temperature core_temp
        core_temperature temperature_edge edge_temperature temp_edge hotspot_temperature temperature_hotspot
        junction_temperature""",
    "mem_temp_c": """temperature.memory MMTMP memory_temp memory_temperature mem_temp mem_temperature temp_mem
        temp_memory mtemp hbm_temp memory_junction_temperature""",
    "temp_margin_c": "temperature.gpu.tlimit GTLIMIT DCGM_FI_DEV_GPU_TEMP_LIMIT gpu_temp_margin gpu_temp_tlimit",
    "slowdown_temp_c": "SDTMP slowdown_temp gpu_temp_slowdown",
    "mem_used_mib": """memory.used FBUSD fb_used mem_used used_memory used_mem vram_used used_vram fb_memory_used
        memory_used_dedicated framebuffer_used memory_allocated fb""",
    "mem_free_mib": "memory.free FBFRE fb_free mem_free free_memory vram_free free_vram",
    "mem_total_mib": """memory.total FBTTL fb_total mem_total total_memory total_mem vram_total total_vram
        total_mib total_mb""",
    "clock_events": """clocks_event_reasons.active clocks_throttle_reasons.active DVCCTR clocks_event_reasons
        clock_throttle_reasons clocks_throttle_reasons current_clocks_event_reasons current_clock_throttle_reasons
        clock_event_reasons throttle_reasons throttle_reason throttle_mask throttle_bits
        event_reasons clocks_throttle""",
    "power_violation_s": """PVIOL[ns] power_violation[ns] CLKPCNS[ns] CLKPWRCAP[ns] clocks_event_power_cap[ns]
        clocks_event_reason_sw_power_cap_ns[ns] clocks_event_reasons_counters.sw_power_cap[us]""",
    "thermal_violation_s": """TVIOL[ns] thermal_violation[ns] CLKSWTHNS[ns] clocks_event_sw_thermal_slowdown[ns]
        clocks_event_reason_sw_therm_slowdown_ns[ns] clocks_event_reasons_counters.sw_thermal_slowdown[us]
        CLKHWTHNS[ns] clocks_event_reason_hw_therm_slowdown_ns[ns]
        clocks_event_reasons_counters.hw_thermal_slowdown[us]""",
    "power_brake_s": """CLKEPBSNS[ns] CLKPWRBRK[ns] clocks_event_power_brake_slowdown[ns]
        clocks_event_reason_hw_power_brake_slowdown_ns[ns] clocks_event_reasons_counters.hw_power_brake_slowdown[us]""",
    "pcie_tx_bytes_s": "PCITX pcie_tx_bytes pcie_tx txpci[MB/s] TXTPT[kB/s] pcie_tx_throughput[kB/s]",
    "pcie_rx_bytes_s": "PCIRX pcie_rx_bytes pcie_rx rxpci[MB/s] RXTPT[kB/s] pcie_rx_throughput[kB/s]",
    "pcie_gen": "pcie.link.gen.current pcie.link.gen.gpucurrent PCILG pcie_link_gen",
    "pcie_width": "pcie.link.width.current PCILW pcie_link_width",
    "nvlink_tx_bytes_s": "NVLTX nvlink_tx_bytes nvlink_tx nvlink_total_tx_throughput[MiB/s]",
    "nvlink_rx_bytes_s": "NVLRX nvlink_rx_bytes nvlink_rx nvlink_total_rx_throughput[MiB/s]",
    "xid": "XIDER xid_errors xid_error",
    "ecc_corrected": """ecc.errors.corrected.volatile.total ESVTL ecc_sbe_vol_total ecc_sbe_volatile_total sbecc
        total_correctable_count""",
    "ecc_uncorrected": """ecc.errors.uncorrected.volatile.total EDVTL ecc_dbe_vol_total ecc_dbe_volatile_total dbecc
        total_uncorrectable_count""",
}

# Counters of the bytes so far, whose rate is the field. A name that ends in "bytes_total" needs no entry.
TOTAL_ALIASES = {
    "pcie_tx_bytes_s": "PCICTX",
    "pcie_rx_bytes_s": "PCICRX",
    "nvlink_tx_bytes_s": "NLXMITB nvlink_count_tx_bytes nvlink_xmit_bytes",
    "nvlink_rx_bytes_s": "NLRCVB nvlink_count_rx_bytes nvlink_rcv_bytes",
}

# Columns that say when, where and whose, rather than what was read.
KEY_ALIASES = {
    "time": """timestamp datetime time_stamp _time time ts unix_time unix_timestamp unix_ts unix epoch_time wall_time
        walltime utc time_utc timestamp_utc ts_utc iso_time timestamp_iso time_iso local_time sample_time query_time
        time_unix timestamp_unix time_epoch timestamp_epoch ts_unix ts_epoch t_unix t_wall epoch_s epoch_ms[ms] elapsed
        elapsed_time time_elapsed relative_time rel_time t_rel time_since_start monotonic uptime t seconds sec
        secs wall_s""",
    "date": "date day",
    "gpu_host": "hostname host node node_name kubernetes_node machine server",
    "gpu_index": """gpu_index gpu_idx gpu_id gpu gpu_num gpu_number gpu_no NVIDX nvml_index device_index entity_id
        entity index idx device_id device card minor_number id gpu_device cuda_device local_rank rank""",
    "gpu_uuid": "uuid gpu_uuid device_uuid",
    "gpu_bus": "pci.bus_id gpu_bus_id bus_id PCBID pci_bus bdf",
    "gpu_name": """gpu_name gpu_model model_name device_name product_name gpu_product_name DVNAM gpu_type card_series
        card_model name""",
    "entity_type": "entity_type entity_group",
    "instance": "GPU_I_ID gpu_instance_id gpu_instance mig_instance mig_id gi_id gi",
    "profile": "GPU_I_PROFILE mig_profile",
    "pid": "pid process_id",
    "process_name": "process_name command",
    "process_mem_mib": "used_gpu_memory",
    "mark": "phase stage mark",
}

# Text columns of a CSV that name a GPU's owner. In Prometheus data every label that is not identity counts.
OWNER_LABELS = """pod namespace container exported_pod exported_namespace exported_container pod_name pod_namespace
    container_name hpc_job job job_id jobid job_name user username team project account partition queue cluster"""

# What the usual commands print and no verdict uses. A note that named these would only be noise.
UNUSED_COLUMNS = "pstate fan.speed fan jpg ofa bar1 ccpm pci type driver_version serial count unnamed0"
