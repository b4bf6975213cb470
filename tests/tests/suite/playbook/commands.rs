//! The commands that deal with playbooks.

use std::fs;

use retake_client::Code;
use retake_tests::{Process, outcome, retake};
use serde_json::json;

use super::{
    Lab, playbook,
    site::{Site, ok},
};

/// Its stdout, or its exit code and stderr.
async fn finish(command: &mut tokio::process::Command) -> Result<String, (i32, String)> {
    match outcome(command).await {
        (0, stdout, _) => Ok(stdout),
        (code, _, stderr) => Err((code, stderr)),
    }
}

impl Lab {
    pub(super) async fn retake(&self, arguments: &[&str]) -> Result<String, (i32, String)> {
        finish(&mut self.stack.server.command(arguments)).await
    }
}

fn file(folder: &tempfile::TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

#[tokio::test]
async fn a_mistake_is_refused_alike_offline_at_submission_and_when_stored() {
    let (lab, folder) = (Lab::start().await, tempfile::tempdir().unwrap());
    let (steps, mistake) = ("\n  - lgo: hi", "line 2, column 5: unknown activity 'lgo'; did you mean 'log'?");
    let (bad, good) = (file(&folder, "bad.yaml", &format!("steps: {steps}")), file(&folder, "good.yaml", "steps: []"));
    assert_eq!(finish(&mut retake(&["check", &good])).await, Ok(format!("{good}: ok\n")));
    assert_eq!(finish(&mut retake(&["check", &bad, &good])).await, Err((2, format!("{bad}: {mistake}\n"))));
    for arguments in [&["run", &bad][..], &["submit", &bad], &["playbook", "put", "name", &bad]] {
        let (code, said) = lab.retake(arguments).await.unwrap_err();
        assert!(code == 2 && said.contains(mistake), "{said}");
    }
    assert_eq!(lab.stack.client.submit(playbook(steps)).await.unwrap_err().code(), Some(Code::InvalidArgument));
    assert_eq!(lab.stack.client.playbooks().await.unwrap(), []);
}

#[tokio::test]
async fn a_playbook_is_stored_in_versions_run_by_name_and_deleted() {
    let (lab, folder) = (Lab::start().await, tempfile::tempdir().unwrap());
    let first = "steps:\r\n  - return: ${{ input + 1 }} # déjà\r\n";
    let [one, two] = [("1.yml", &format!("\u{feff}{first}")[..]), ("2.json", r#"{"steps": [{"return": "two"}]}"#)]
        .map(|(name, text)| file(&folder, name, text));
    assert_eq!(lab.retake(&["run", &one, "--input", "1"]).await.unwrap(), "2\n");
    for (file, said) in [(&one, "add version 1\n"), (&one, "add version 1\n"), (&two, "add version 2\n")] {
        assert_eq!(lab.retake(&["playbook", "put", "add", file]).await.unwrap(), said);
    }
    assert_eq!(lab.retake(&["playbook", "get", "add", "--version", "1"]).await.unwrap(), first);
    assert_eq!(lab.retake(&["playbook", "list"]).await.unwrap(), "NAME  VERSION\nadd   2\n");
    assert_eq!(lab.retake(&["run", "--stored", "add"]).await.unwrap(), "\"two\"\n");
    assert_eq!(lab.retake(&["playbook", "delete", "add"]).await.unwrap(), "add deleted\n");
    assert_eq!(lab.retake(&["playbook", "get", "add"]).await.unwrap_err().0, 4);
}

#[tokio::test]
async fn dev_lets_playbooks_reach_loopback() {
    let (site, folder) = (Site::start(|_| ok(json!(7))).await, tempfile::tempdir().unwrap());
    let dev = Process::spawn(retake(&["dev", "--listen", "127.0.0.1:0", "--data-dir"]).arg(folder.path()));
    let text = format!("steps: [{{ http: {{ url: {} }}, output: page }}, return: '${{{{ page.body }}}}']", site.url);
    let mut run = retake(&["run", &file(&folder, "get.yaml", &text), "--server", &dev.announced_url().await]);
    assert_eq!(finish(&mut run).await.unwrap(), "7\n");
}

#[tokio::test]
async fn run_tells_the_attempts_of_a_retry_step_once_each() {
    let lab = Lab::start().await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/third-time-lucky.yaml");
    let (_, stdout, story) = outcome(&mut lab.stack.server.command(&["run", example])).await;
    let failures: Vec<_> = story.lines().filter(|line| line.contains("failed")).collect();
    assert_eq!(failures, ["Attempt 1 of 3 failed: The bank said no", "Attempt 2 of 3 failed: The bank said no"]);
    assert_eq!(stdout, "\"charged\"\n");
}
