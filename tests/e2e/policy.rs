//! job_submit.lua.

use crate::harness::{Cluster, SMALL, is_root};

const SCRIPT: &str = r#"
calls = 0
function slurm_job_submit(job, partitions, uid)
    calls = calls + 1
    if job.name == "crash" then return job.account:upper() end
    if job.name == "spin" then while true do end end
    if job.name == "hog" then return #string.rep("x", 300 << 20) end
    if job.name == "typo" then job.num_tasks = "many" end
    if job.time_limit == slurm.NO_VAL then
        slurm.log_user("give a limit of up to %d minutes", partitions.short.max_time)
        return slurm.ESLURM_MISSING_TIME_LIMIT
    end
    if job.partition == nil and job.time_limit <= partitions.short.max_time then job.partition = "short" end
    if job.min_mem_per_node == nil then job.min_mem_per_cpu = 100 end
    local others = 0
    for _, other in pairs(slurm.jobs) do
        if other.user_id == uid and other.name == job.name then others = others + 1 end
    end
    job.comment = table.concat({job.min_cpus, job.tres_per_task or "-", others}, "/")
    job.admin_comment = "call" .. calls
    job.environment.FROM_POLICY = job.user_name
    slurm.log_user("sent to %s", job.partition or "main")
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
    if job.partition ~= nil and record.partition == "short" then return slurm.ESLURM_ACCESS_DENIED end
    if job.time_limit ~= slurm.NO_VAL then job.time_limit = math.min(job.time_limit, 7) end
    return slurm.SUCCESS
end
"#;

fn start(script: &str) -> Cluster {
    let conf = format!("JobSubmitPlugins=lua\n{SMALL}PartitionName=short Nodes=ALL MaxTime=10\n");
    Cluster::start_with(&conf, &[("job_submit.lua", &script.replace('\n', "\r\n"))])
}

#[test]
fn the_script_changes_and_refuses_submissions_and_updates() {
    let cluster = start(SCRIPT);
    let refused = cluster.err("sbatch --wrap true");
    assert!(
        refused.contains("failed: Time limit specification required") && refused.contains("up to 10 minutes")
    );
    let user = if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let ran = cluster.run(&format!("{user} sbatch -W -t5 -n2 -c2 -o out --wrap 'echo $FROM_POLICY'"));
    assert_eq!((ran.status, ran.stderr.as_str()), (0, "sbatch: sent to short\n"));
    assert_eq!(cluster.read("out").trim(), cluster.out(&format!("{user} id -un")));
    let fields = ["Partition", "Comment", "AdminComment", "MinMemoryCPU"];
    assert_eq!(fields.map(|key| cluster.field("1", key)), ["short", "4/cpu=2/0", "call2", "100M"]);
    assert!(cluster.err("srun true").contains("up to 10 minutes"));
    assert!(cluster.err("sbatch --test-only --wrap true").contains("up to 10 minutes"));

    let [first, second] = [(); 2].map(|()| cluster.submit("-H -t5 -J twin", "true"));
    assert_eq!(cluster.field(&second, "Comment"), "1/-/1");
    assert!(
        cluster.err(&format!("scontrol update job {first} partition=main")).contains("permission denied")
    );
    cluster.out(&format!("scontrol update job {first} timelimit=9 comment=mine"));
    assert_eq!(["TimeLimit", "Comment"].map(|key| cluster.field(&first, key)), ["00:07:00", "mine"]);
}

#[test]
fn a_script_that_fails_refuses_the_job_and_the_controller_goes_on() {
    let cluster = start("function slurm_job_submit(");
    assert!(cluster.err("sbatch -t1 --wrap true").contains("job_submit.lua:1:"));
    cluster.write_beside_conf("job_submit.lua", SCRIPT);
    let causes =
        [("crash", "job_submit.lua:5: attempt to index"), ("hog", "256 MiB"), ("typo", "job_desc.num_tasks")];
    for (name, cause) in causes {
        assert!(cluster.err(&format!("sbatch -t1 -J {name} --wrap true")).contains(cause), "{name}");
    }
    let spinning = cluster.run("sbatch -t1 -J spin --wrap true & sinfo -h; wait $!");
    assert!(
        spinning.stdout.contains("idle") && spinning.stderr.contains("it ran for over 5s"),
        "{spinning:?}"
    );
    cluster.write_beside_conf("job_submit.lua", "not Lua");
    assert_eq!(cluster.submit("-t1", "true"), "1");
}
