//! The steps of the playbook that a job runs.

use retake_playbook::{Playbook, source_of};
use retake_proto::{get_job_steps_response::Step, limits};

use super::Api;
use crate::job::{Job, Part, text};

const MOST_STEPS: usize = 1_000;

impl Api {
    pub(super) async fn steps(&self, job: &Job) -> Vec<Step> {
        let Some(playbook) = self.replica.store.content(job, Part::Playbook).await.map(text) else { return Vec::new() };
        let outline = move || {
            let playbook = Playbook::parse(source_of(&playbook)).ok()?;
            Some(playbook.outline().iter().take(MOST_STEPS).map(step).collect())
        };
        tokio::task::spawn_blocking(outline).await.ok().flatten().unwrap_or_default()
    }
}

fn step(step: &retake_playbook::Step) -> Step {
    let (mut id, activity, block) = (step.id.clone(), step.activity().to_owned(), step.block.to_owned());
    limits::cut(&mut id, limits::MESSAGE / 2 / MOST_STEPS);
    Step { id, activity, block, depth: step.depth as u32, line: step.line as u32 }
}
