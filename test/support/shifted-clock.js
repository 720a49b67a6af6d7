// Loaded into a gateway's process with --import. Each SIGUSR2 steps its wall clock back by the next of CLOCK_STEPS.
const steps = process.env.CLOCK_STEPS.split(',').map(Number)
const real = Date.now
let behind = 0
Date.now = () => real() - behind
process.on('SIGUSR2', () => {
  behind += steps.shift()
  console.log(JSON.stringify({ event: 'clock', behind }))
})
