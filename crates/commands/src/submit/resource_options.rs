//! The options that say what a job or a step needs.

use muster_model::binding::{self, GpuBind, MemoryBind};
use muster_model::frequency::CpuFrequency;
use muster_model::{GresScope, Memory, Sharing};

use super::JobOptions;
use super::values::{self, HINTS, count, gpus, label, size};
use crate::cli::values::{keyword, licenses, switches};
use crate::cli::{self, Value, put, set};

type Opt = cli::Opt<JobOptions>;

const SPECIAL_CORES: &str = "only CoreSpecCount in slurm.conf sets cores aside";

pub static RESOURCE_OPTIONS: &[Opt] = &[
    Opt::new("nodes", "nodes; a range gets as many as can start", |o, v| {
        put(&mut o.resources.nodes, values::node_range(v)?)
    })
    .short('N')
    .takes("MIN[-MAX]")
    .env(&["srun:SLURM_NNODES", "srun:SLURM_JOB_NUM_NODES"]),
    Opt::new("ntasks", "tasks; one on each node if not given", |o, v| {
        count(&mut o.resources.tasks, v, "ntasks")
    })
    .short('n')
    .takes("N")
    .env(&["srun:SLURM_NPROCS", "srun:SLURM_NTASKS"]),
    Opt::new(
        "cpus-per-task",
        "CPUs for each task; without -n, one task a node unless nodes are whole",
        |o, v| count(&mut o.resources.cpus_per_task, v, "cpus-per-task"),
    )
    .short('c')
    .takes("N")
    .env(&["srun:SLURM_CPUS_PER_TASK", "srun:SRUN_CPUS_PER_TASK"]),
    Opt::new("ntasks-per-node", "tasks on each node; with -n, the most", |o, v| {
        count(&mut o.resources.tasks_per_node, v, "ntasks-per-node")
    })
    .takes("N")
    .aliases(&["tasks-per-node"])
    .env(&["srun:SLURM_NTASKS_PER_NODE"]),
    Opt::new("ntasks-per-socket", "the most tasks on a socket", |o, v| {
        count(&mut o.resources.tasks_per_socket, v, "ntasks-per-socket")
    })
    .takes("N")
    .env(&["srun:SLURM_NTASKS_PER_SOCKET"]),
    Opt::new("ntasks-per-core", "the most tasks on a core", |o, v| {
        count(&mut o.resources.tasks_per_core, v, "ntasks-per-core")
    })
    .takes("N")
    .env(&["srun:SLURM_NTASKS_PER_CORE"]),
    Opt::new("ntasks-per-gpu", "tasks for each GPU", |o, v| {
        count(&mut o.resources.tasks_per_gpu, v, "ntasks-per-gpu")
    })
    .takes("N")
    .env(&["srun:SLURM_NTASKS_PER_GPU"]),
    Opt::new("mincpus", "the fewest CPUs on each node", |o, v| {
        count(&mut o.resources.min_cpus_per_node, v, "mincpus")
    })
    .takes("N"),
    Opt::new("sockets-per-node", "only nodes with at least this many sockets", |o, v| {
        set(&mut o.resources.sockets_per_node, v.read(values::least)?)
    })
    .takes("N"),
    Opt::new("cores-per-socket", "only nodes with at least this many cores a socket", |o, v| {
        set(&mut o.resources.cores_per_socket, v.read(values::least)?)
    })
    .takes("N"),
    Opt::new("threads-per-core", "threads to use on each core", |o, v| {
        set(&mut o.resources.threads_per_core, v.read(values::least)?)
    })
    .takes("N")
    .env(&["*_THREADS_PER_CORE"]),
    Opt::new("extra-node-info", "the fewest sockets, cores and threads, in one", values::node_shape)
        .short('B')
        .takes("S[:C[:T]]"),
    Opt::new(
        "hint",
        "multithread, or one thread a core: nomultithread, compute_bound, memory_bound",
        |o, v| put(&mut o.hint, v.read(|text| keyword(text, HINTS))?),
    )
    .takes("HINT")
    .env(&["SLURM_HINT", "sbatch:SBATCH_HINT", "salloc:SALLOC_HINT"]),
    Opt::new("overcommit", "let tasks share CPUs", |o, _| set(&mut o.resources.overcommit, true))
        .short('O')
        .env(&["*_OVERCOMMIT"]),
    Opt::new("distribution", "deal out tasks by block, cyclic, plane=N or arbitrary", |o, v| {
        set(&mut o.resources.distribution, v.read(values::distribution)?)
    })
    .short('m')
    .takes("ORDER")
    .env(&["*_DISTRIBUTION"]),
    Opt::new("mem", "memory on each node, in M unless K, G or T follows; 0 is all", |o, v| {
        put(&mut o.resources.memory, Memory::PerNode(v.read(size)?))
    })
    .takes("SIZE")
    .env(&["*_MEM_PER_NODE"]),
    Opt::new("mem-per-cpu", "memory for each CPU", |o, v| {
        put(&mut o.resources.memory, values::per_cpu(v.read(size)?))
    })
    .takes("SIZE")
    .env(&["*_MEM_PER_CPU"]),
    Opt::new("mem-per-gpu", "memory for each GPU", |o, v| {
        put(&mut o.resources.memory, Memory::PerGpu(v.read(size)?))
    })
    .takes("SIZE")
    .env(&["*_MEM_PER_GPU"]),
    Opt::new("tmp", "only nodes with this much scratch disk", |o, v| {
        put(&mut o.resources.tmp_disk, v.read(size)?)
    })
    .takes("SIZE"),
    Opt::new("gres", "devices and the like on each node, as NAME[:KIND][:COUNT]", values::gres)
        .takes("LIST")
        .env(&["*_GRES", "srun:SLURM_STEP_GRES"]),
    Opt::new(
        "gres-flags",
        "enforce-binding takes only CPUs near the devices; or disable-binding",
        values::gres_flags,
    )
    .takes("FLAGS")
    .env(&["*_GRES_FLAGS"]),
    Opt::new("gpus", "GPUs in all", |o, v| gpus(o, v, "gpus", GresScope::Job))
        .short('G')
        .takes("[KIND:]N")
        .env(&["*_GPUS"]),
    Opt::new("gpus-per-node", "GPUs on each node", |o, v| gpus(o, v, "gpus-per-node", GresScope::Node))
        .takes("[KIND:]N")
        .env(&["*_GPUS_PER_NODE"]),
    Opt::new("gpus-per-socket", "GPUs for each socket", |o, v| {
        gpus(o, v, "gpus-per-socket", GresScope::Socket)
    })
    .takes("[KIND:]N"),
    Opt::new("gpus-per-task", "GPUs for each task", |o, v| gpus(o, v, "gpus-per-task", GresScope::Task))
        .takes("[KIND:]N")
        .env(&["*_GPUS_PER_TASK"]),
    Opt::new("cpus-per-gpu", "CPUs for each GPU", |o, v| {
        count(&mut o.resources.cpus_per_gpu, v, "cpus-per-gpu")
    })
    .takes("N")
    .env(&["*_CPUS_PER_GPU"]),
    Opt::new("tres-per-task", "cpu=N and gres/NAME=N for each task", values::per_task)
        .takes("LIST")
        .env(&["*_TRES_PER_TASK"]),
    Opt::new("licenses", "licences, as NAME[:COUNT]", |o, v| {
        o.note_uncounted(v.text()?);
        set(&mut o.resources.licenses, v.read(licenses)?)
    })
    .short('L')
    .takes("LIST"),
    Opt::new("exclusive", "take whole nodes, or with =user share them only with your own jobs", |o, v| {
        set(&mut o.resources.sharing, v.read(values::exclusive)?)
    })
    .may_take("user")
    .env(&["*_EXCLUSIVE"]),
    Opt::new("oversubscribe", "share CPUs with other jobs where the partition allows it", |o, _| {
        set(&mut o.resources.sharing, Sharing::Oversubscribe)
    })
    .short('s'),
    Opt::new("constraint", "only nodes with these features", |o, v| {
        set(&mut o.resources.constraint, values::features(v)?)
    })
    .short('C')
    .takes("FEATURES")
    .env(&["*_CONSTRAINT"]),
    Opt::new("prefer", "features to try before those of --constraint", |o, v| {
        set(&mut o.resources.prefer, values::features(v)?)
    })
    .takes("FEATURES"),
    Opt::new("nodelist", "nodes that have to be included; with a slash, a file of them", |o, v| {
        set(&mut o.resources.required_nodes, values::hosts(v)?)
    })
    .short('w')
    .takes("HOSTS"),
    Opt::new("nodefile", "a file of nodes that have to be included", |o, v| {
        set(&mut o.resources.required_nodes, values::host_file(v)?)
    })
    .short('F')
    .takes("FILE"),
    Opt::new("exclude", "nodes to keep off; with a slash, a file of them", |o, v| {
        set(&mut o.resources.excluded_nodes, values::hosts(v)?)
    })
    .short('x')
    .takes("HOSTS"),
    Opt::new("contiguous", "only nodes that follow each other", |o, _| {
        set(&mut o.resources.contiguous, true)
    }),
    Opt::new("spread-job", "use as many nodes as possible", |o, _| set(&mut o.resources.spread, true))
        .env(&["*_SPREAD_JOB"]),
    Opt::new("use-min-nodes", "take the low end of a range of nodes", |o, _| {
        set(&mut o.resources.use_min_nodes, true)
    })
    .env(&["*_USE_MIN_NODES"]),
    Opt::new("switches", "the most leaf switches, and how long to wait for so few", |o, v| {
        put(&mut o.resources.switches, v.read(switches)?)
    })
    .takes("N[@TIME]")
    .env(&["*_REQ_SWITCH"]),
    Opt::new("wait4switch", "how long to wait for --switches", |o, v| put(&mut o.switch_wait, v.parsed()?))
        .takes("TIME")
        .env(&["*_WAIT4SWITCH"]),
    Opt::new("segment", "keep each group of this many nodes in one block", |o, v| {
        count(&mut o.resources.segment, v, "segment")
    })
    .takes("N"),
    Opt::new("mem-bind", "bind the memory of tasks to NUMA nodes", |o, v| {
        set(&mut o.step_defaults.mem_bind, v.read(values::binding::<MemoryBind>)?)
    })
    .takes("HOW")
    .aliases(&["mem_bind"])
    .env(&["*_MEM_BIND"]),
    Opt::new("gpu-bind", "bind tasks to GPUs", |o, v| {
        set(&mut o.step_defaults.gpu_bind, v.read(values::binding::<GpuBind>)?)
    })
    .takes("HOW")
    .env(&["*_GPU_BIND"]),
    Opt::new("tres-bind", "bind tasks to devices, as gres/gpu:HOW", |o, v| {
        if !v.is_empty() {
            v.read(binding::gpu_part)?;
        }
        set(&mut o.step_defaults.tres_bind, label(v)?)
    })
    .takes("LIST")
    .env(&["*_TRES_BIND"]),
    Opt::new("oom-kill-step", "whether a task that runs out of memory ends its step", |o, v| {
        put(&mut o.step_defaults.oom_kill_step, v.read(values::switch)?)
    })
    .may_take("0|1")
    .env(&["srun:SLURM_OOMKILLSTEP", "srun:SLURM_OOM_KILL_STEP"]),
    Opt::new(
        "cpu-freq",
        "the speed of steps' CPUs: kHz, low, medium, highm1, high, or a governor",
        |o, v| {
            v.parsed::<CpuFrequency>()?;
            put(&mut o.step_defaults.cpu_freq, v.text()?.trim().into())
        },
    )
    .takes("SPEED[-SPEED][:GOVERNOR]")
    .env(&["srun:SLURM_CPU_FREQ_REQ"]),
    Opt::no_effect("gpu-freq", "the frequency of GPUs is left as it is").takes("SPEED").env(&["*_GPU_FREQ"]),
    Opt::new("network", "settings that hooks and MPI libraries read from SLURM_NETWORK", |o, v| {
        set(&mut o.labels.network, label(v)?)
    })
    .takes("SETTINGS")
    .env(&["*_NETWORK"]),
    Opt::no_effect("resv-ports", "MPI start-up needs no reserved ports")
        .may_take("N")
        .env(&["srun:SLURM_RESV_PORTS"]),
    Opt::no_effect("core-spec", SPECIAL_CORES).short('S').takes("N").env(&["*_CORE_SPEC"]),
    Opt::no_effect("thread-spec", SPECIAL_CORES).takes("N").env(&["*_THREAD_SPEC"]),
];
