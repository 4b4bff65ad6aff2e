//! Compiles a kernel, runs it on a frame, and passes the result to another process with no copy.
//!
//! `cargo run -p hipshare --example sharpen` needs the `hipshare` command on PATH, which does the compiling.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use hipshare::{DType, Device, Launch, Module, Pool, Source, Tensor};

const TIMEOUT: Duration = Duration::from_secs(30);
const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;

const SOURCE: &str = r#"
extern "C" __global__ void stripes(unsigned char* image, unsigned width) {
  unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  image[y * width + x] = x / 4 % 2 ? 150 : 100;
}

template <class Pixel>
__global__ void sharpen(const Pixel* in, Pixel* out, unsigned width, float amount) {
  unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  const Pixel* row = in + y * width;
  float edge = 2.0f * row[x] - row[max(x, 1u) - 1] - row[min(x + 1, width - 1)];
  out[y * width + x] = fminf(fmaxf(row[x] + amount * edge, 0.0f), 255.0f);
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().nth(1).is_some_and(|role| role == "viewer") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        let frame = Tensor::from_bytes(&bytes, TIMEOUT)?;
        println!("the first row starts with {:?}", &frame.to_vec(TIMEOUT)?[..10]);
        return Ok(());
    }

    let device = Device::new(0)?;
    let module =
        Module::compile(device, &Source::new("sharpen.hip", SOURCE).export("sharpen<unsigned char>"))?;
    let (stripes, sharpen) = (module.kernel("stripes")?, module.kernel("sharpen<unsigned char>")?);

    let (pool, stream, shape) =
        (Pool::new(device)?, device.default_stream()?, [HEIGHT as usize, WIDTH as usize]);
    let (frame, sharp) = (pool.empty(DType::U8, &shape)?, pool.empty(DType::U8, &shape)?);
    let launch = Launch::new([WIDTH / 32, HEIGHT / 8], [32, 8]);
    // SAFETY: the arguments have the kernels' types, and there is one thread for each pixel.
    unsafe {
        stripes.launch(&stream, launch, &[(&frame).into(), WIDTH.into()])?;
        sharpen.launch(&stream, launch, &[(&frame).into(), (&sharp).into(), WIDTH.into(), 0.5f32.into()])?;
    }

    // Nothing waits here: the viewer gets the frame once the kernels are done.
    let mut viewer = Command::new(env::current_exe()?).arg("viewer").stdin(Stdio::piped()).spawn()?;
    viewer.stdin.take().ok_or("the viewer has no input")?.write_all(&sharp.to_bytes()?)?;
    viewer.wait()?.success().then_some(()).ok_or("the viewer failed".into())
}
