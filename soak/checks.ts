export * from '../simulator/model/checks.js'
