export * from '../simulator/model/random.js'
