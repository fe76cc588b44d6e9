//! Python, with the packages of `xtask/requirements.txt`.

use std::process::Command;

use super::{need_program, run, skip};

/// Spark listens on loopback alone, and starts as fast as it can.
const SPARK: &str = "--driver-java-options -XX:TieredStopAtLevel=1 \
    --conf spark.driver.bindAddress=127.0.0.1 --conf spark.driver.host=127.0.0.1 \
    --conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=2 pyspark-shell";

/// `python3`, in a network namespace with nothing but loopback. Skips the test if a module is missing.
#[allow(dead_code, reason = "tests/docker does not use it")]
pub fn python(modules: &[&str]) -> Command {
    need_program("python3");
    let has_all =
        "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
    if run(Command::new("python3").args(["-B", "-c", has_all]).args(modules)).code != Some(0) {
        skip(&format!("python3 lacks one of {}", modules.join(", ")));
    }
    if modules.contains(&"pyspark") {
        need_program("java");
    }
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "ip link set lo up && exec python3 -B \"$@\"", "sh"]);
    command.env("PYSPARK_SUBMIT_ARGS", SPARK).env("SPARK_LOCAL_IP", "127.0.0.1");
    command.env("MPLCONFIGDIR", std::env::current_dir().unwrap().join("matplotlib"));
    command
}
