//! A worker in Rust for producers in any language: `cargo run -p hipshare --example brightness -- JOBS RESULTS`
//!
//! It takes `{"image": tensor, "size": (height, width), "time": seconds}` from one queue, and puts the image with its
//! mean byte in another. `None` ends it.

use std::time::Duration;

use hipshare::{Message, Queue, QueueOptions, Tensor};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Job {
    image: Tensor,
    size: (usize, usize),
    time: f64,
}

#[derive(Serialize)]
struct Measured {
    job: Job,
    brightness: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let names: [String; 2] =
        Vec::from_iter(std::env::args().skip(1)).try_into().map_err(|_| "give the names of two queues")?;
    let [jobs, results] =
        names.map(|name| Queue::open(&name, QueueOptions::default(), Duration::from_secs(10)));
    let (jobs, results) = (jobs?, results?);
    loop {
        let item = jobs.get(Duration::MAX)?;
        let Some(job) = item.message().read::<Option<Job>>()? else { return Ok(item.done()?) };
        let bytes = job.image.to_vec(Duration::MAX)?;
        let brightness = bytes.iter().map(|&byte| f64::from(byte)).sum::<f64>() / bytes.len() as f64;
        // The result first: a death between the two repeats the job, and loses nothing.
        results.put(&Message::new(&Measured { job, brightness })?, Duration::MAX)?;
        item.done()?;
    }
}
