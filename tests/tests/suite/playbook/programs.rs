//! The `command` activity.

use std::fs;

use retake_tests::eventually;
use serde_json::json;

use super::{Lab, error, kind, output};

fn command(fields: &str) -> String {
    format!("[{{ command: {{ {fields} }}, output: got }}, return: '${{{{ got }}}}']")
}

#[tokio::test]
async fn only_allowed_programs_run_with_a_clean_environment_and_no_shell() {
    let lab = Lab::with(&["--allow-command", "env,printf"]).await;
    let job = lab.run(&command("argv: [env], env: { A: 1, PATH: /nowhere }"), json!(null)).await;
    assert_eq!(output(&job), json!({ "stdout": "A=1\nPATH=/nowhere\n", "stderr": "" }));
    let job = lab.run(&command("argv: [printf, '[%s]', '${{ input }}']"), json!("a b; $HOME *")).await;
    assert_eq!(output(&job)["stdout"], "[a b; $HOME *]");
    for fields in ["argv: [sh, -c, 'true']", "argv: [./env]", "argv: [env], env: { LD_PRELOAD: none.so }"] {
        assert_eq!(kind(&lab.run(&command(fields), json!(null)).await), ("CommandNotAllowed", true), "{fields}");
    }
}

#[tokio::test]
async fn a_program_reads_stdin_and_its_exit_code_decides_the_outcome() {
    let lab = Lab::start().await;
    let steps = command("argv: [sh, -c, 'cat; echo said >&2; exit $0', '${{ input }}'], stdin: { a: 1 }");
    assert_eq!(output(&lab.run(&steps, json!(0)).await), json!({ "stdout": r#"{"a":1}"#, "stderr": "said\n" }));
    for (code, business) in [(65, true), (1, false)] {
        let job = lab.run(&steps, json!(code)).await;
        assert_eq!((error(&job).business, error(&job).message.as_str()), (business, "said"));
    }
}

#[tokio::test]
async fn a_cancel_and_the_workers_death_each_end_the_whole_process_group() {
    let (mut lab, folder) = (Lab::start().await, tempfile::tempdir().unwrap());
    for by_cancel in [true, false] {
        let file = folder.path().join(by_cancel.to_string());
        let id =
            lab.submit(&command("argv: [sh, -c, 'sleep 600 & echo $! > $0; wait', '${{ input }}']"), json!(file)).await;
        let pid = eventually("a grandchild", async || fs::read_to_string(&file).ok()?.trim().parse::<u32>().ok()).await;
        // A process that has died but has not been reaped has no command line.
        let is_alive = || fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
        eventually("the grandchild to run", async || is_alive().then_some(())).await;
        if by_cancel {
            lab.stack.client.cancel(&id, "").await.unwrap();
        } else {
            lab.worker.kill().await;
        }
        eventually("the grandchild to end", async || (!is_alive()).then_some(())).await;
    }
}
