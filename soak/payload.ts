export * from '../simulator/model/payload.js'
